//! A worker's part of the spend cap. Nothing is sent unless its worst case is set aside first.

use common::{Account, Money};

#[derive(Debug, Default)]
pub struct Budget {
    capped: bool,
    account: Account,
    reserved: Money,
    /// The coordinator's limit on unreserved money.
    max_balance: Money,
    /// The worst case of every request that is queued.
    queued: Money,
    /// The worst case of the requests that are due and have no money.
    blocked: Money,
    reported_want: Money,
}

impl Budget {
    pub fn new(capped: bool) -> Self {
        Self { capped, ..Self::default() }
    }

    pub fn is_capped(&self) -> bool {
        self.capped
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked > Money::ZERO
    }

    pub fn is_short(&self) -> bool {
        self.capped && self.available() < self.wanted()
    }

    fn available(&self) -> Money {
        self.account.unreported() - self.reserved
    }

    fn wanted(&self) -> Money {
        self.queued.max(self.blocked)
    }

    pub fn grant(&mut self, granted: Money, max_balance: Money) {
        self.account.granted = self.account.granted.max(granted);
        self.max_balance = max_balance;
    }

    pub fn queue(&mut self, worst_case: Money) {
        self.queued += worst_case;
    }

    pub fn unqueue(&mut self, worst_case: Money) {
        self.queued -= worst_case;
    }

    /// Moves one request's wait for money from `before` to `now`.
    pub fn restate_wait(&mut self, before: Money, now: Money) {
        self.blocked = self.blocked - before + now;
    }

    pub fn reserve(&mut self, worst_case: Money) -> bool {
        if self.capped && worst_case > self.available() {
            return false;
        }
        self.reserved += worst_case;
        true
    }

    /// Reserves more for requests that are already in flight, whether or not the money is there.
    pub fn top_up(&mut self, amount: Money) {
        self.reserved += amount;
    }

    pub fn settle(&mut self, reserved: Money, cost: Money) {
        self.reserved -= reserved;
        self.account.spent += cost;
    }

    /// Whether the coordinator should be told before the next regular frame.
    pub fn has_news(&self) -> bool {
        let (available, wanted) = (self.available(), self.wanted());
        let running_low = available.times(2) < wanted.min(self.max_balance);
        let outgrown = available < wanted && wanted > self.reported_want.times(2);
        let recalled = self.max_balance.times(4) < available.min(wanted).times(3);
        self.capped && (running_low || outgrown || recalled)
    }

    /// Returns what is not needed, and says where things stand.
    pub fn report(&mut self) -> proto::Budget {
        self.reported_want = self.wanted();
        self.account.returned += self.available() - self.max_balance.min(self.reported_want);
        proto::Budget {
            spent: self.account.spent.0,
            returned: self.account.returned.0,
            reserved: self.reserved.0,
            wanted: self.reported_want.0,
            blocked: self.blocked.0,
        }
    }
}

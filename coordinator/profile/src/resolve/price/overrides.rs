//! A written price is for the model and the service that were written with it.

use common::{Asked, RateName};

use crate::keys::{Account, Extras, Price, Profile};
use crate::node::{Node, Result};
use crate::path::KeyPath;
use crate::resolve::body::extra_fields;

/// Refuses overrides that change a model or ask for another service, and leave its price as it is.
pub fn check_overrides(
    written: &Profile,
    overridden: &Profile,
    changes: &[(KeyPath, String)],
) -> Result<()> {
    // A change to one rate leaves the others as they were written.
    let is_unchanged = |price: &Price| {
        let is_given =
            |key: &Node| key.is_set() && changes.iter().any(|(path, _)| key.path.is_within(path));
        let has_rates = is_given(&price.rates.input)
            && (is_given(&price.rates.output) || !price.rates.output.is_set());
        let is_whole = changes.iter().any(|(path, _)| price.path.is_within(path));
        !(is_whole || has_rates || [&price.per_hour, &price.model].into_iter().any(is_given))
    };
    let check_model = |old: &Account, new: &Account, old_model: &Node| {
        let is_new = new.model.is_set() && old_model.is_set() && old_model.value != new.model.value;
        let is_stale =
            old.price.ignores_model() && new.price.ignores_model() && is_unchanged(&new.price);
        new.model.ensure(
            !(is_new && is_stale),
            format_args!(
                "is not the one that the profile's price is for: give its price too, as in \
                 --set '{}={{input=1,output=4}}'",
                new.price.path
            ),
        )
    };
    let check_service = |old: &Extras, new: &Extras, price: &Price| {
        let (before, is_stale) = (services(old), price.is_stated() && is_unchanged(price));
        let lacks_rate = |name: &RateName| !price.multipliers.child(name.as_str()).is_set();
        match services(new).into_iter().find(|name| !before.contains(name) && lacks_rate(name)) {
            Some(name) if is_stale => Err(price.invalid(format_args!(
                "is not for the \"{name}\" service that the flags ask for: give the factor by \
                 which that changes the rates, with --set {}=FACTOR",
                price.multipliers.path.key(name.as_str())
            ))),
            _ => Ok(()),
        }
    };

    let (old_endpoints, requests) = (written.endpoint.tables(), overridden.request.tables());
    for (old, new) in old_endpoints.iter().zip(overridden.endpoint.tables()) {
        let (account, regions) = (&old.target.account, new.regional_targets());
        check_model(account, &new.target.account, &account.model)?;
        for old in old.regional_targets() {
            let Some(new) = regions.iter().find(|new| new.key() == old.key()) else { continue };
            check_model(
                &old.account,
                &new.account,
                old.account.model.if_set().unwrap_or(&account.model),
            )?;
        }
        let accounts = regions.iter().chain([&*new.target]).map(|target| &*target.account);
        for account in accounts.chain(requests.iter().map(|request| &*request.account)) {
            check_service(&old.extras, &new.extras, &account.price)?;
        }
    }
    for (old, new) in written.request.tables().iter().zip(&requests) {
        let of_endpoint = old_endpoints.first().map(|endpoint| &endpoint.target.account.model);
        let old_model = old.account.model.if_set().or(of_endpoint).unwrap_or(&old.account.model);
        check_model(&old.account, &new.account, old_model)?;
        check_service(&old.extras, &new.extras, &new.account.price)?;
    }
    Ok(())
}

/// A body that is invalid asks for nothing here, and is refused later.
fn services(extras: &Extras) -> Vec<RateName> {
    let mut asked = Asked::in_body(&extra_fields(&extras.body).unwrap_or_default());
    for header in extras.headers.tables() {
        asked.add_header(header.key(), header.str());
    }
    asked.service.names().collect()
}

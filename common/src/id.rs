//! Identifiers. All but the run's are positions in one of the run's lists.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! position {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        #[serde(transparent)]
        pub struct $name(pub u32);

        impl $name {
            pub const fn from_index(index: usize) -> Self {
                Self(index as u32)
            }

            pub const fn index(self) -> usize {
                self.0 as usize
            }

            /// The id of each item of `list`.
            pub fn of<T>(list: &[T]) -> impl DoubleEndedIterator<Item = Self> + Clone + use<T> {
                (0..list.len()).map(Self::from_index)
            }

            /// Each item with its id.
            pub fn zip<I: IntoIterator>(list: I) -> std::iter::Zip<impl Iterator<Item = Self> + Clone, I::IntoIter> {
                (0..).map(Self).zip(list)
            }
        }
    };
}

/// Lets a list of `$item` be indexed by `$id`, and by no other kind of id.
macro_rules! indexed_by {
    ($id:ty => $item:ty) => {
        indexed_by!($id => $item, [$item]);
        indexed_by!($id => $item, Vec<$item>);
    };
    ($id:ty => $item:ty, $list:ty) => {
        impl std::ops::Index<$id> for $list {
            type Output = $item;
            fn index(&self, id: $id) -> &$item {
                &self[id.index()]
            }
        }

        impl std::ops::IndexMut<$id> for $list {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self[id.index()]
            }
        }
    };
}
pub(crate) use indexed_by;

position!(
    /// One of the plan's endpoints.
    EndpointId
);
position!(
    /// One of the plan's request types.
    RequestTypeId
);
position!(
    /// One of a grid's variants of the profile. Any other run has only the first.
    VariantId
);
position!(
    /// One of the run's regions.
    RegionId
);
position!(
    /// One of the run's steps.
    StepId
);
position!(
    /// One of a step's stages.
    StageId
);
position!(
    /// One worker process in the run. A worker that restarts is a new member.
    MemberId
);

indexed_by!(RegionId => String);

/// Random: it names the run, and makes its prompts differ from every other run's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunId(pub u64);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One endpoint as seen from one region.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Lane {
    pub endpoint: EndpointId,
    pub region: RegionId,
}

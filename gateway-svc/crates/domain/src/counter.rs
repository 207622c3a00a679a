//! The numbers that count up within one session. Each has its own type, so that none can stand in
//! for another.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(u64);

        impl $name {
            /// The value before the first, which is 0.
            pub const NONE: Self = Self(0);

            /// Takes a number from the wire or the database.
            pub const fn new(number: u64) -> Self {
                Self(number)
            }

            /// The number for the wire or the database.
            pub const fn get(self) -> u64 {
                self.0
            }

            /// The value after this one.
            #[must_use]
            pub const fn next(self) -> Self {
                Self(self.0 + 1)
            }

            /// The value before this one, or [`Self::NONE`] if there is none.
            #[must_use]
            pub const fn previous(self) -> Self {
                Self(self.0.saturating_sub(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

counter! {
    /// Rises whenever the loop that may write a session changes. A write from an older epoch is
    /// refused.
    Epoch
}

counter! {
    /// Rises with every move of a session. It tells the steps of one move from those of an
    /// earlier one.
    Generation
}

counter! {
    /// An entry's number in its session's transcript, counted from 1.
    EntryId
}

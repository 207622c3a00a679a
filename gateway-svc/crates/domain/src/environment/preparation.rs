//! How far a box is with what happens once before its first turn: set-up, and then the seal.

use serde::{Deserialize, Serialize};

/// The steps of a box's preparation that are done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "PreparationFlags", into = "PreparationFlags")]
pub enum Preparation {
    /// Neither step is done.
    Pending,
    /// The set-up command has succeeded.
    SetUp(SetUpEffect),
    /// The box is sealed, and has passed the second hygiene check. There is no effect if its
    /// profile has no set-up command.
    Sealed(Option<SetUpEffect>),
}

/// What a set-up command did to the files that travel with a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetUpEffect {
    /// It wrote only ignored files, or outside the workspace.
    FilesUnchanged,
    /// It changed some. Another session's files would replace them, so the box serves only one.
    FilesChanged,
}

impl Preparation {
    /// Whether a set-up command has succeeded on the box.
    pub fn has_set_up(self) -> bool {
        self.set_up_effect().is_some()
    }

    /// Whether that command changed files which travel.
    pub fn set_up_changed_files(self) -> bool {
        self.set_up_effect() == Some(SetUpEffect::FilesChanged)
    }

    /// Whether the box may run a turn.
    pub fn is_sealed(self) -> bool {
        matches!(self, Self::Sealed(_))
    }

    /// The preparation once the set-up command has succeeded.
    pub fn after_set_up(self, effect: SetUpEffect) -> Self {
        match self {
            Self::Pending | Self::SetUp(_) => Self::SetUp(effect),
            Self::Sealed(_) => Self::Sealed(Some(effect)),
        }
    }

    /// The preparation once the box is sealed and checked.
    pub fn after_seal(self) -> Self {
        Self::Sealed(self.set_up_effect())
    }

    fn set_up_effect(self) -> Option<SetUpEffect> {
        match self {
            Self::Pending => None,
            Self::SetUp(effect) => Some(effect),
            Self::Sealed(effect) => effect,
        }
    }
}

/// A [`Preparation`] as it is stored.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PreparationFlags {
    /// [`Preparation::has_set_up`].
    pub set_up: bool,
    /// [`Preparation::set_up_changed_files`].
    pub set_up_changed_files: bool,
    /// [`Preparation::is_sealed`].
    pub prepared: bool,
}

impl From<Preparation> for PreparationFlags {
    fn from(preparation: Preparation) -> Self {
        Self {
            set_up: preparation.has_set_up(),
            set_up_changed_files: preparation.set_up_changed_files(),
            prepared: preparation.is_sealed(),
        }
    }
}

impl From<PreparationFlags> for Preparation {
    fn from(flags: PreparationFlags) -> Self {
        let unsealed = match (flags.set_up, flags.set_up_changed_files) {
            (false, _) => Self::Pending,
            (true, false) => Self::SetUp(SetUpEffect::FilesUnchanged),
            (true, true) => Self::SetUp(SetUpEffect::FilesChanged),
        };
        if flags.prepared {
            unsealed.after_seal()
        } else {
            unsealed
        }
    }
}

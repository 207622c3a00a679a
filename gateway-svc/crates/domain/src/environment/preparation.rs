//! How far a box is with what happens once before its first turn: set-up, and then the seal.

/// The steps of a box's preparation that are done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preparation {
    /// Neither step is done.
    Pending,
    /// The set-up command has been started, and has not succeeded yet.
    SettingUp,
    /// The set-up command has succeeded, on this box or on the one that its snapshot came from.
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
            Self::Pending | Self::SettingUp | Self::SetUp(_) => Self::SetUp(effect),
            Self::Sealed(_) => Self::Sealed(Some(effect)),
        }
    }

    /// The preparation once the box is sealed and checked.
    pub fn after_seal(self) -> Self {
        Self::Sealed(self.set_up_effect())
    }

    /// What the set-up command did, or `None` if none has succeeded.
    pub fn set_up_effect(self) -> Option<SetUpEffect> {
        match self {
            Self::Pending | Self::SettingUp => None,
            Self::SetUp(effect) => Some(effect),
            Self::Sealed(effect) => effect,
        }
    }
}

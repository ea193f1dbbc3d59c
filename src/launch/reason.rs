//! Verdicts and their reasons. The names are part of the interface.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::machine::Unknown;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Reap,
    Refuse,
    Keep,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Reap => "reap",
            Self::Refuse => "refuse",
            Self::Keep => "keep",
        }
    }
}

/// A reason, a cause or a doubt, and the words for it in one case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding<R = Reason> {
    pub reason: R,
    pub message: String,
    /// A command that mends it.
    pub fix: Option<String>,
}

macro_rules! reasons {
    ($($variant:ident $name:literal $verdict:ident $remedy:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason { $($variant),* }

        impl Reason {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            /// The verdict that it stands for. Litter that has waited long enough is reaped under its refusal's reason.
            pub fn verdict(self) -> Verdict {
                match self { $(Self::$variant => Verdict::$verdict),* }
            }

            /// What would change that verdict.
            pub fn remedy(self) -> &'static str {
                match self { $(Self::$variant => $remedy),* }
            }
        }
    };
}

reasons! {
    OwnerAlive "owner_alive" Keep "It becomes an orphan when its owners have exited.",
    HolderAlive "holder_alive" Keep "It becomes an orphan when its last holder has exited or dropped its lease.",
    ClientConnected "client_connected" Keep "It can go once the client has disconnected.",
    DirInUse "dir_in_use" Keep "It can go once nothing uses the folder.",
    Busy "busy" Keep "The next sweep tries again.",
    Protected "protected" Keep "Take its port or path out of [protect] in the config, or run reaper from outside it.",
    Untracked "untracked" Keep "Remove what made the teardown fail, then run `reaper retry` with its id.",
    RetryLater "retry_later" Keep "The daemon tries again after a delay; a one-shot sweep tries at once.",
    TooYoung "too_young" Keep "It can go once it is older than min_age.",
    RecentlyUsed "recently_used" Keep "It can go once it has provably been unused for long enough.",
    Visible "visible" Keep "A browser with a window is only ever closed by its user.",
    PartialMatch "partial_match" Keep "End it yourself. If its tool gives profiles a prefix of its own, add that under [[tools]] in the config.",

    OwnerDead "owner_dead" Reap "A live owner or holder, a connected client or a [protect] entry would keep it.",
    AlreadyGone "already_gone" Reap "A process that used its folder, or a [protect] entry, would keep it.",
    UnrecordedDir "unrecorded_dir" Reap "A process that used the folder, or a [protect] entry, would keep it.",
    StarterGone "starter_gone" Reap "A connected client or a [protect] entry would keep it.",
    Idle "idle" Reap "Any use, a longer idle_after or a [protect] entry would keep it.",
    Stray "stray" Reap "A live driver, a connected client, a longer min_age or a [protect] entry would keep it.",
    StrayDir "stray_dir" Reap "Any use or change of the folder, a longer min_age or a [protect] entry would keep it.",

    NoFingerprint "no_fingerprint" Refuse "End the process yourself; its files go once that pid is gone.",
    ArgvMismatch "argv_mismatch" Refuse "Look at the process; the record goes once that process has exited.",
    UnsafeDir "unsafe_dir" Refuse "Make it a real folder of this user, with the mode 0700.",
    UnsafeRecord "unsafe_record" Refuse "Make it a regular file of this user with the mode 0600, or delete it.",
    BadRecord "bad_record" Refuse "Mend or delete the file. One that is no JSON object goes when it is ten minutes old.",
    OutsideRoot "outside_root" Refuse "Check what the record names, and remove it yourself.",
    Foreign "foreign" Refuse "Run reaper in that namespace. Its files go once they have long been unchanged and unlocked.",
    OtherUser "other_user" Refuse "Only that user's reaper may signal it.",
    Unidentified "unidentified" Refuse "Look at the process, and end it yourself.",
    Unknown "unknown" Refuse "Mend what could not be read; `reaper doctor` may say how.",
}

/// The reasons that a source may give. So no source can reap on a doubt, or keep on its own word.
macro_rules! evidence {
    ($(#[$about:meta])* $name:ident { $($variant:ident => $reason:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl $name {
            pub fn because(self, message: impl ToString) -> Finding<Self> {
                Finding { reason: self, message: message.to_string(), fix: None }
            }
        }

        impl From<Finding<$name>> for Finding {
            fn from(Finding { reason, message, fix }: Finding<$name>) -> Self {
                Self { reason: match reason { $($name::$variant => Reason::$reason),* }, message, fix }
            }
        }
    };
}

evidence! {
    /// Why a launch is a leak, if nothing keeps it.
    Cause {
        OwnerDead => OwnerDead,
        AlreadyGone => AlreadyGone,
        UnrecordedDir => UnrecordedDir,
        StarterGone => StarterGone,
        Idle => Idle,
        Stray => Stray,
        StrayDir => StrayDir,
        Junk => BadRecord,
        Foreign => Foreign,
    }
}

evidence! {
    /// Where the evidence for that falls short.
    Doubt {
        HasWindow => Visible,
        UnknownTool => PartialMatch,
        Changing => Busy,
        HolderElsewhere => HolderAlive,
        UnsafeDir => UnsafeDir,
        UnsafeRecord => UnsafeRecord,
        BadRecord => BadRecord,
        OutsideRoot => OutsideRoot,
        Foreign => Foreign,
        Unidentified => Unidentified,
        Unknown => Unknown,
    }
}

impl Reason {
    pub fn shows_use(self) -> bool {
        matches!(self, Self::OwnerAlive | Self::HolderAlive | Self::ClientConnected | Self::DirInUse)
    }

    pub fn because(self, message: impl ToString) -> Finding {
        Finding { reason: self, message: message.to_string(), fix: None }
    }
}

impl<R> fmt::Display for Finding<R> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)?;
        self.fix.iter().try_for_each(|fix| write!(out, ". Run: {fix}"))
    }
}

impl From<Unknown> for Finding<Doubt> {
    fn from(unknown: Unknown) -> Self {
        Doubt::Unknown.because(unknown)
    }
}

impl From<Unknown> for Finding {
    fn from(unknown: Unknown) -> Self {
        Reason::Unknown.because(unknown)
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

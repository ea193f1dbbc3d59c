//! Verdicts and their reasons. The names are part of the interface.

use std::fmt;

use crate::machine::Unknown;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Reap,
    Refuse,
    Keep,
}

/// A reason, a cause or a doubt, and the words for it in one case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding<R = Reason> {
    pub reason: R,
    pub message: String,
    /// A command that mends it.
    pub fix: Option<String>,
}

/// What a source has found, or where its evidence falls short.
pub type Sure<T> = Result<T, Finding<Doubt>>;

macro_rules! reasons {
    ($($variant:ident $verdict:ident $remedy:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, strum::IntoStaticStr)]
        #[serde(into = "&str")]
        #[strum(serialize_all = "snake_case")]
        pub enum Reason { $($variant),* }

        impl Reason {
            pub fn name(self) -> &'static str {
                self.into()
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
    OwnerAlive Keep "It becomes an orphan when its owners have exited.",
    HolderAlive Keep "It becomes an orphan when its last holder has exited or dropped its lease.",
    ClientConnected Keep "It can go once the client has disconnected.",
    DirInUse Keep "It can go once nothing uses the folder.",
    Working Keep "It can go once it no longer waits for another process.",
    Busy Keep "The next sweep tries again.",
    Protected Keep "Take its port or path out of [protect] in the config, start it without REAPER_KEEP, use `reaper keep --undo`, or run reaper from outside it.",
    Untracked Keep "Remove what made the teardown fail, then run `reaper retry` with its id.",
    RetryLater Keep "The daemon tries again after a delay; a one-shot sweep tries at once.",
    TooYoung Keep "It can go once it is older than min_age.",
    RecentlyUsed Keep "It can go once it has provably been unused for long enough.",
    Visible Keep "What a person may see or come back to is only ever closed by that person, or by `reaper end`.",
    PartialMatch Keep "`reaper end` removes it. If its tool gives profiles a prefix of its own, add that under [[tools]] in the config.",

    OwnerDead Reap "A live owner or holder, a connected client or a [protect] entry would keep it.",
    AlreadyGone Reap "A process that used its folder, or a [protect] entry, would keep it.",
    UnrecordedDir Reap "A process that used the folder, or a [protect] entry, would keep it.",
    StarterGone Reap "A connected client or a [protect] entry would keep it.",
    Idle Reap "Any use, a longer idle_after or a [protect] entry would keep it.",
    Stray Reap "A live driver, a connected client, a longer min_age or a [protect] entry would keep it.",
    StrayDir Reap "Any use or change of the folder, a longer min_age or a [protect] entry would keep it.",
    Asked Reap "`reaper keep` or a [protect] entry would keep it.",

    NoFingerprint Refuse "End the process yourself; its files go once that pid is gone.",
    ArgvMismatch Refuse "Look at the process; the record goes once that process has exited.",
    UnsafeDir Refuse "Make it a real folder of this user, with the mode 0700.",
    UnsafeRecord Refuse "Make it a regular file of this user with the mode 0600, or delete it.",
    BadRecord Refuse "Mend or delete the file. One that is no JSON object goes when it is ten minutes old.",
    OutsideRoot Refuse "Check what the record names, and remove it yourself.",
    Foreign Refuse "Run reaper in that namespace. Its files go once they have long been unchanged and unlocked.",
    OtherUser Refuse "Only that user's reaper may signal it.",
    Unidentified Refuse "Look at the process, and end it yourself.",
    Unknown Refuse "Mend what could not be read; `reaper doctor` may say how.",
}

/// The reasons that a source may give. So no source can reap on a doubt, or keep on its own word.
macro_rules! evidence {
    ($about:literal $name:ident: $($variant:ident)*) => {
        #[doc = $about]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl $name {
            pub fn because(self, message: impl ToString) -> Finding<Self> {
                Finding { reason: self, message: message.to_string(), fix: None }
            }
        }

        impl From<Finding<$name>> for Finding {
            fn from(Finding { reason, message, fix }: Finding<$name>) -> Self {
                Self { reason: match reason { $($name::$variant => Reason::$variant),* }, message, fix }
            }
        }
    };
}

evidence! {
    "Why a launch is a leak, if nothing keeps it."
    Cause: OwnerDead AlreadyGone UnrecordedDir StarterGone Idle Stray StrayDir BadRecord Foreign Asked
}

evidence! {
    "Where the evidence for that falls short."
    Doubt: Visible PartialMatch Busy HolderAlive UnsafeDir UnsafeRecord BadRecord OutsideRoot Foreign Unidentified Unknown
}

impl Reason {
    pub fn shows_use(self) -> bool {
        matches!(self, Self::OwnerAlive | Self::HolderAlive | Self::ClientConnected | Self::DirInUse | Self::Working)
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

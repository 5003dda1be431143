//! The attributes that may follow a selector's filter.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    Stack,
    MaxStack,
    TopBy,
    TopAdd,
    Key,
    Comm,
    Alias,
    Num,
    Ptr,
    Size,
    Untraced,
    Trigger,
    Push,
    Pull,
    Vm,
}

impl Attribute {
    pub const ALL: [Self; 15] = [
        Self::Stack,
        Self::MaxStack,
        Self::TopBy,
        Self::TopAdd,
        Self::Key,
        Self::Comm,
        Self::Alias,
        Self::Num,
        Self::Ptr,
        Self::Size,
        Self::Untraced,
        Self::Trigger,
        Self::Push,
        Self::Pull,
        Self::Vm,
    ];

    /// How it is written, and what it does.
    pub const fn help(self) -> (&'static str, &'static str) {
        match self {
            Self::Stack => ("stack", "capture a call chain"),
            Self::MaxStack => ("max-stack=N", "capture a call chain of at most N frames"),
            Self::TopBy => ("top-by=EXPR", "a summed column that sorts the rows; repeatable"),
            Self::TopAdd => ("top-add=EXPR", "a summed column; repeatable"),
            Self::Key => ("key=EXPR", "what to group or pair by"),
            Self::Comm => ("comm=EXPR", "the text that names a row"),
            Self::Alias => ("alias=NAME", "the name to show for the event"),
            Self::Num => ("num=EXPR", "a value whose distribution is shown"),
            Self::Ptr => ("ptr=EXPR", "the address to pair by"),
            Self::Size => ("size=EXPR", "the bytes that a start holds"),
            Self::Untraced => ("untraced", "show the event within slow pairs; never pair it"),
            Self::Trigger => ("trigger", "print the event, and the table at once"),
            Self::Push => ("push=ENDPOINT", "send the event to a port, a device or a file"),
            Self::Pull => ("pull=ENDPOINT", "read the event from a port, a device or a file"),
            Self::Vm => ("vm=UUID", "map a pulled event's vCPU to its thread on this host"),
        }
    }

    pub fn name(self) -> &'static str {
        let (form, _) = self.help();
        form.split_once('=').map_or(form, |(name, _)| name)
    }

    /// `_` may stand for `-`.
    pub(super) fn named(name: &str) -> Option<Self> {
        let name = name.replace('_', "-");
        Self::ALL.into_iter().find(|attribute| attribute.name() == name)
    }

    pub(super) fn takes_value(self) -> bool {
        self.help().0.contains('=')
    }

    pub(super) fn repeats(self) -> bool {
        matches!(self, Self::TopBy | Self::TopAdd)
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

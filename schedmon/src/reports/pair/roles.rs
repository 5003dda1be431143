//! What each selector's events do in a pair, and what they are matched by.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::events::language::{
    Attribute, Faults, Key, KeyReader, Mistake, Numeric, Selector, Snippet, Usage,
};
use crate::events::{Event, Format, MAX_STACK};
use crate::symbols::Kernel;
use crate::text::printable;

const USAGE: Usage = {
    use Attribute::{Alias, Key, MaxStack, Ptr, Pull, Push, Size, Stack, Trigger, Untraced, Vm};
    let attributes = &[Key, Ptr, Size, Untraced, Trigger, Alias, Stack, MaxStack, Push, Pull, Vm];
    Usage { command: "pair", attributes }
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Start,
    End,
    /// The event is only shown within slow pairs.
    Untraced,
    /// The event is only a trigger.
    Unpaired,
}

impl Side {
    fn is_paired(self) -> bool {
        matches!(self, Self::Start | Self::End)
    }
}

/// The selectors of every `-e`, before their formats are known.
pub struct Plan {
    pub selectors: Vec<Selector>,
    sides: Vec<Side>,
    key: Option<Snippet>,
}

pub struct Role {
    pub side: Side,
    /// The name is printable text.
    pub name: String,
    pub is_trigger: bool,
    /// Whether those of its starts that are open at exit are listed.
    pub reports_outstanding: bool,
    pub size: Option<Numeric>,
    matcher: Matcher,
}

enum Matcher {
    Thread,
    /// Matches by the guest's thread, where `vm=` has put the host's thread in the event.
    GuestThread,
    Address(Numeric),
    /// Matches by an expression. The latest key is kept so that its buffer is used again.
    Key(KeyReader, Key),
}

impl Plan {
    /// The first of `lists` has the starts and the second the ends. `key` is `-k`.
    pub fn parse(lists: &[String], key: Option<&str>, call_graph: bool) -> Result<Self, Mistake> {
        let mut plan =
            Self { selectors: Vec::new(), sides: Vec::new(), key: key.map(Snippet::new) };
        let mut sides = [Side::Start, Side::End].into_iter();
        for list in lists {
            let selectors = Selector::parse_list(list, USAGE)?;
            let pairs = selectors.iter().any(|selector| !selector.has(Attribute::Untraced));
            let side = pairs.then(|| sides.next()).flatten();
            for mut selector in selectors {
                let side = side_of(&selector, side)?;
                if call_graph || side == Side::Start && plan.looks_weighed(&selector) {
                    selector.stack.get_or_insert(MAX_STACK);
                }
                plan.sides.push(side);
                plan.selectors.push(selector);
            }
        }
        if sides.next().is_some() {
            let problem = "pair needs a start and an end to pair: -e START -e END";
            return Err(Snippet::new(lists.last().map_or("", |list| list)).mistake(problem));
        }
        Ok(plan)
    }

    /// Stacks must be asked for before the formats, which would tell for sure, are known.
    fn looks_weighed(&self, selector: &Selector) -> bool {
        let has_key = self.key.is_some() || selector.has(Attribute::Key);
        selector.has(Attribute::Ptr)
            || selector.has(Attribute::Size)
            || !has_key && selector.name.contains("alloc")
    }

    /// Any task may free what a selected one allocated, so such an end is traced everywhere.
    pub fn frees_kernel_memory(&self, selector: usize) -> bool {
        let Selector { system, .. } = &self.selectors[selector];
        self.sides[selector] == Side::End && self.key.is_none() && &**system == "kmem"
    }

    /// `events` are the source's formats, each with the place of its selector.
    pub fn roles(
        &self,
        events: &[(usize, &Format)],
        prints_slow: bool,
    ) -> Result<Vec<Role>, Mistake> {
        if !prints_slow && self.sides.contains(&Side::Untraced) {
            tracing::warn!("untraced events appear only within slow pairs, which need --than");
        }
        let all =
            || events.iter().map(|&(at, format)| (&self.selectors[at], format, self.sides[at]));
        let paired = || all().filter(|(.., side)| side.is_paired());
        let by_address = paired().any(|(selector, ..)| selector.has(Attribute::Ptr))
            || self.key.is_none()
                && paired().all(|(selector, format, _)| {
                    !selector.has(Attribute::Key) && format.field("ptr").is_some()
                });
        let in_guest = paired().all(|(selector, ..)| selector.has(Attribute::Vm));
        let role = |(selector, format, side): (&Selector, &Format, Side)| {
            let name = selector
                .get(Attribute::Alias)
                .map_or(format.to_string(), |alias| printable(alias.as_bytes()).into_owned());
            let weighed =
                by_address && side == Side::Start && format.field("bytes_alloc").is_some();
            let size = selector.get(Attribute::Size).cloned();
            let size = size.or_else(|| weighed.then(|| Snippet::new("bytes_alloc")));
            let stacks_have_no_other_use = selector.stack.is_some() && !prints_slow;
            Ok(Role {
                side,
                name,
                is_trigger: selector.has(Attribute::Trigger),
                reports_outstanding: by_address || size.is_some() || stacks_have_no_other_use,
                size: size.map(|size| Numeric::compile(&size, format)).transpose()?,
                matcher: match self.matcher(selector, format, side, by_address)? {
                    Matcher::Thread if in_guest => Matcher::GuestThread,
                    matcher => matcher,
                },
            })
        };
        all().map(role).collect()
    }

    fn matcher(
        &self,
        selector: &Selector,
        format: &Format,
        side: Side,
        by_address: bool,
    ) -> Result<Matcher, Mistake> {
        let address = |text| Numeric::compile(text, format).map(Matcher::Address);
        let key = |text| Ok(Matcher::Key(KeyReader::compile(text, format)?, Key::default()));
        match (selector.get(Attribute::Key), selector.get(Attribute::Ptr), &self.key) {
            (Some(_), Some(ptr), _) => {
                Err(ptr.mistake("both key= and ptr= say what to pair by; keep one"))
            }
            (Some(text), ..) => key(text),
            (_, Some(text), _) => address(text),
            _ if !side.is_paired() => Ok(Matcher::Thread),
            (.., Some(text)) => key(text),
            _ if !by_address => Ok(Matcher::Thread),
            _ if format.field("ptr").is_some() => address(&Snippet::new("ptr")),
            _ => Err(selector.event.mistake("this has no field `ptr` to pair by; add ptr=EXPR")),
        }
    }
}

/// `listed` is the side of the selector's `-e`, if that has one.
fn side_of(selector: &Selector, listed: Option<Side>) -> Result<Side, Mistake> {
    let side = match listed {
        _ if selector.has(Attribute::Untraced) => Side::Untraced,
        Some(side) => side,
        None if selector.has(Attribute::Trigger) => Side::Unpaired,
        None => {
            let problem = "a third -e is for untraced and trigger events; join ends with commas";
            return Err(selector.event.mistake(problem));
        }
    };
    match selector.get(Attribute::Size) {
        Some(size) if side != Side::Start => {
            Err(size.mistake("only a start has a size; move it there"))
        }
        _ => Ok(side),
    }
}

impl Role {
    /// Returns `None` for a null address, and after a fault.
    #[inline]
    pub fn key(&mut self, event: &Event, kernel: &Kernel) -> Option<u64> {
        // Ids repeat from one machine to the next, and every CPU's idle task has the id 0.
        let of_thread = |machine: u32, tid: u32, cpu: u32| {
            u64::from(machine) << 33 | if tid == 0 { 1 << 32 | u64::from(cpu) } else { tid.into() }
        };
        match &mut self.matcher {
            // `vm=` has put one of this machine's threads in the event.
            Matcher::Thread if event.vcpu.is_some() => {
                Some(of_thread(0, event.thread(), event.cpu))
            }
            Matcher::Thread => Some(of_thread(event.sender.into(), event.thread(), event.cpu)),
            // The host's process stands for the guest.
            Matcher::GuestThread => Some(of_thread(event.pid, event.common_pid(), event.vcpu?)),
            Matcher::Address(address) => {
                Some(address.evaluate(event)? as u64).filter(|&at| at != 0)
            }
            Matcher::Key(reader, key) => {
                reader.read(event, kernel, key)?;
                let hash = || BuildHasherDefault::<DefaultHasher>::new().hash_one(&key.text);
                Some(key.number.map_or_else(hash, |number| number as u64))
            }
        }
    }

    pub fn has_own_key(&self) -> bool {
        !matches!(self.matcher, Matcher::Thread | Matcher::GuestThread)
    }

    pub fn faults(&self) -> impl Iterator<Item = &Faults> {
        let of_key = match &self.matcher {
            Matcher::Thread | Matcher::GuestThread => None,
            Matcher::Address(address) => Some(&address.faults),
            Matcher::Key(reader, _) => reader.faults(),
        };
        of_key.into_iter().chain(self.size.as_ref().map(|size| &size.faults))
    }
}

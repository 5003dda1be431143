//! An event's fields as the kernel's `print fmt` shows them.

use std::borrow::Cow;
use std::io::Write;

use super::Snippet;
use super::conversion::Conversion;
use super::integer::{Fault, Integer};
use super::parser::Parser;
use super::tree::append;
use crate::events::{Event, Field, Format, Machine, Shape};
use crate::symbols::Kernel;
use crate::text::printable;

/// In bytes: ten times the longest that a kernel has.
const MAX_LENGTH: usize = 128 * 1024;

pub struct Printer {
    /// Nothing if the format needs kernel code or kernel memory.
    pieces: Option<Vec<Piece>>,
    line: Vec<u8>,
}

enum Piece {
    Byte(u8),
    Conversion(Box<Conversion>),
}

impl Printer {
    pub fn new(format: &Format) -> Self {
        Self { pieces: compile(format), line: Vec::new() }
    }

    /// One printable line, with no line end. It reads `field=value ...` where the `print fmt`
    /// cannot be followed, for this format or for this event.
    pub fn line(&mut self, event: &Event, machine: &Machine, kernel: &Kernel) -> Cow<'_, str> {
        let line = &mut self.line;
        line.clear();
        let write = |piece: &Piece| match piece {
            Piece::Byte(byte) => {
                line.push(*byte);
                Ok(())
            }
            Piece::Conversion(conversion) => conversion.write(event, machine, kernel, line),
        };
        if self.pieces.as_ref().is_none_or(|pieces| pieces.iter().try_for_each(write).is_err()) {
            line.clear();
            for field in event.format.own_fields() {
                append!(line, "{}=", field.name);
                if write_value(field, event.payload, line).is_none() {
                    append!(line, "<{}>", Fault::OutOfBounds);
                }
                line.push(b' ');
            }
        }
        printable(line.trim_ascii_end())
    }
}

fn compile(format: &Format) -> Option<Vec<Piece>> {
    if format.print_fmt.len() > MAX_LENGTH {
        return None;
    }
    let text = Snippet::new(&format.print_fmt);
    let mut arguments = Parser::new(&text, format).and_then(Parser::list).ok()?.into_iter();
    let template = arguments.next()?;
    let mut rest = template.as_literal()?;
    let mut pieces = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        pieces.push(match byte {
            b'\n' | b'\t' => Piece::Byte(b' '),
            b'%' if rest.starts_with(b"%") => Piece::Byte(*rest.split_off_first()?),
            b'%' => {
                Piece::Conversion(Conversion::parse(&mut rest, &mut arguments, format.abi)?.into())
            }
            _ => Piece::Byte(byte),
        });
    }
    Some(pieces)
}

fn write_value(field: &Field, payload: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let kind = Integer::new(field.element_size, field.signed);
    let write_integer = |bits: i64, out: &mut Vec<u8>| {
        if field.c_type.ends_with('*') {
            append!(out, "{bits:#x}");
        } else {
            append!(out, "{}", kind.value(bits as u64));
        }
    };
    if field.is_text() {
        out.extend(field.text(payload)?);
    } else if field.shape == Shape::Integer {
        write_integer(field.integer(payload)?, out);
    } else {
        for index in 0..field.bytes(payload)?.len() / field.element_size {
            out.push(if index == 0 { b'{' } else { b',' });
            write_integer(field.element(payload, index)?, out);
        }
        out.extend(if out.ends_with(b"=") { "{}" } else { "}" }.as_bytes());
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::events::language::sample::{KALLSYMS, Sample};
    use crate::seeded;

    fn print(sample: &Sample, print_fmt: &str) -> String {
        let format = Format { print_fmt: print_fmt.into(), ..sample.format.clone() };
        let mut machine = Machine::default();
        machine.learn_strings(b"0xffffffff81000110 : \"constant\"");
        let kernel = Kernel::from_kallsyms(KALLSYMS);
        Printer::new(&format).line(&sample.event(), &machine, &kernel).into_owned()
    }

    #[test]
    fn follows_the_kernel_s_conversions_and_helpers() {
        let sample = Sample::typical();
        for (print_fmt, expected) in [
            (
                r#""%d %u %hhx %ld%%", REC->s32, REC->s32, REC->s32, REC->s64"#,
                "-7 4294967289 f9 -9%",
            ),
            (r#""[%5d|%-4d|%05d|%.3u]", REC->s32, 1, REC->s32, 2"#, "[   -7|1   |-0007|002]"),
            (r#""%#06x %#o %X %+d %c\n", 255, 8, 171, 1, 'z'"#, "0x00ff 010 AB +1 z"),
            (r#""%s " "%-6s|%.*s", __get_str(path), REC->comm, 2, REC->comm"#, "/etc bash  |ba"),
            (r#""%ps %pS", (void *)REC->u64, (void *)REC->u64"#, "schedule schedule+0x10"),
            (r#""%p %p %s", REC->u64, 0, REC->u64"#, "0xffffffff81000110 (nil) constant"),
            (r#""%pI4 %pM", REC->ports, REC->ports"#, "0.80.1.187 00:50:01:bb:00:00"),
            (r#""%s", __print_hex(REC->ports, 3)"#, "00 50 01"),
            (r#""%s", __print_array(REC->ports, 2, sizeof(__u16))"#, "{0x5000,0xbb01}"),
            (r#""%s", __print_dynamic_array(path, 4)"#, "{0x6374652f}"),
            (r#""%s", __print_flags(REC->u8, "|", {8, "A"}, {1 << 6, "B"}, {1, "C"})"#, "A|B|0x80"),
            (r#""%s", __print_symbolic(REC->u8, {UNRESOLVED, "A"}, {200, "B"}, {0, 0})"#, "B"),
            (r#""%s", __print_symbolic((REC)->u8, {1, "A"})"#, "0xc8"),
            (r#""%s%s", REC->u8 & 1 ? "odd" : "even", REC->u8 ? "+" : """#, "even+"),
            (r#""%s", "\033[2J""#, r"\x1b[2J"),
        ] {
            assert_eq!(print(&sample, print_fmt), expected, "{print_fmt}");
        }
    }

    #[test]
    fn what_needs_the_kernel_or_faults_is_shown_as_fields() {
        let mut sample = Sample::typical();
        let fields = "s8=-3 u8=200 u16=65535 s32=-7 u32=4000000000 s64=-9 u64=18446744071578845456 \
                      comm=bash ports={20480,47873,0,0} path=";
        for print_fmt in [r#""%u", jiffies_to_msecs(1)"#, r#""%d", 1 / (REC->s8 + 3)"#, r#""%d""#] {
            assert_eq!(print(&sample, print_fmt), format!("{fields}/etc"));
        }
        sample.payload.pop();
        let truncated = print(&sample, r#""%s", __get_str(path)"#);
        assert_eq!(truncated, format!("{fields}<a read out of bounds>"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_mutation_of_a_format_is_refused_or_prints_one_bounded_line(
            edits in prop::collection::vec(
                (any::<prop::sample::Index>(), 0..4usize, r"[0-9]{1,20}|[\[\]:;*(){}%\n]|__data_loc |"),
                1..6,
            ),
        ) {
            let mut sample = Sample::typical();
            let mut text = sample.format.text.clone();
            text.extend(br#"print fmt: "%s %8d %s", __get_str(path), REC->ports[1], __print_array(REC->ports, 4, 2)"#);
            for (place, length, new) in edits {
                let start = place.index(text.len() - length);
                text.splice(start..start + length, new.bytes());
            }
            if let Ok(format) = Format::parse("test", &text, sample.format.abi) {
                sample.format = format;
                let line = print(&sample, &sample.format.print_fmt);
                prop_assert!(line.len() < 1 << 16 && !line.contains(char::is_control));
            }
        }

        #[test]
        fn any_print_fmt_gives_one_bounded_line(
            template in r"(%[-#0*.9hl]{0,4}([dsxc%]|p(I4|I6|ISp|U|S)?)|\PC){0,3}",
            arguments in r"(, (REC->(u64|s32|comm|ports)|__print_hex\(path, u8\)|-1|\PC)){0,5}",
        ) {
            let line = print(&Sample::typical(), &format!("\"{template}\"{arguments}"));
            prop_assert!(line.len() < 4096 && !line.contains(char::is_control));
        }
    }
}

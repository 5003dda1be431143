use proptest::prelude::*;

use super::*;
use crate::events::language::sample::{KALLSYMS, Sample};
use crate::seeded;

fn compile(sample: &Sample, text: &str) -> Result<Expression, Mistake> {
    Expression::compile(&Snippet::new(text), &sample.format)
}

/// The value, or the message about its fault.
fn evaluate(sample: &Sample, text: &str) -> String {
    let mut expression = compile(sample, text).unwrap_or_else(|mistake| panic!("{mistake}"));
    let value = match &mut expression {
        Expression::Numeric(numeric) => numeric.evaluate(&sample.event()).map(|n| n.to_string()),
        Expression::Textual(textual) => {
            let mut out = Vec::new();
            let written =
                textual.evaluate(&sample.event(), &Kernel::from_kallsyms(KALLSYMS), &mut out);
            written.map(|()| String::from_utf8_lossy(&out).into_owned())
        }
    };
    let (Expression::Numeric(Numeric { faults, .. }) | Expression::Textual(Textual { faults, .. })) =
        expression;
    value.unwrap_or_else(|| faults.messages().collect())
}

#[test]
fn gives_what_c_gives() {
    let sample = Sample::typical();
    for (text, expected) in [
        ("1 + 2 * 3 << 1 | 1", "15"),
        ("1 & 2 == 2, 010 + 0x10 + 'a'", "121"),
        ("0 ? 1 : 0 ? 2 : 3", "3"),
        ("5 && 7", "1"),
        ("s32 / 2 * 10 + s32 % 2", "-31"),
        ("s32 >> 1", "-4"),
        ("u32", "4000000000"),
        ("u64 >> 60", "15"),
        ("(s32 < u32) + 2 * (s64 < u32) + 4 * (s8 < u16) + 8 * (-1 < 1u)", "6"),
        ("1 - u32", "294967297"),
        ("(char)u8 + (unsigned char)s8 + (short)u16", "196"),
        ("(unsigned)s32", "4294967289"),
        ("(unsigned long long)-1", "18446744073709551615"),
        ("sizeof(long) + sizeof(short int) + sizeof(char *)", "18"),
        ("ntohs(ports[1])", "443"),
        ("ntohl(*(unsigned int *)ports) == 0x005001bb", "1"),
        ("*(&ports[2] - 2) == 0[ports]", "1"),
        ("_cpu * 1000 + _pid", "3100"),
        ("path_offset * 100 + path_len", "6005"),
        ("(char *)&common_type + path_offset", "/etc"),
        ("path + 1", "etc"),
        ("comm", "bash"),
        ("(comm == \"bash\") + (path != '/etc')", "1"),
        ("s32 < 0 ? comm : \"none\"", "bash"),
        ("ksymbol(u64)", "schedule"),
        ("ksymbol(16)", "0x10"),
    ] {
        assert_eq!(evaluate(&sample, text), expected, "{text}");
    }
}

#[test]
fn products_and_shifts_keep_their_high_bits() {
    let sample = Sample::typical();
    assert_eq!(evaluate(&sample, "u32 * 512"), "2048000000000");
    assert_eq!(evaluate(&sample, "common_pid << 32 | _cpu"), (101_u64 << 32 | 3).to_string());
}

#[test]
fn a_fault_is_counted_under_its_cause() {
    let sample = Sample::typical();
    for (text, cause) in [
        ("u32 / (s8 + 3)", "division by zero"),
        ("1 % 0", "division by zero"),
        ("ports[4]", "out of bounds"),
        ("ports[-1]", "out of bounds"),
        ("*(long *)((char *)&common_type + 60)", "out of bounds"),
        ("(char *)&common_type + u16", "out of bounds"),
        ("1 << u8", "overflow"),
        ("0x7fffffff + u8", "overflow"),
        ("(1 << 63) / -1", "overflow"),
    ] {
        let message = evaluate(&sample, text);
        assert!(
            message.contains("for 1 of its events") && message.contains(cause),
            "{text}: {message}"
        );
    }
    assert_eq!(evaluate(&sample, "(0 && ports[9]) + (1 || ports[9]) + (u8 ? 1 : ports[9])"), "2");
}

#[test]
fn a_mistake_has_a_column_and_a_remedy() {
    let sample = Sample::typical();
    for (text, column, remedy) in [
        ("1 + prots[0]", 5, "unknown test:sample field `prots`; did you mean `ports`?"),
        ("ntoh(u32)", 1, "did you mean `ntohl`?"),
        ("u32 = 1", 5, "`==`"),
        ("u32++", 4, "cannot change"),
        ("printf(\"%d\", u32)", 1, "side effects"),
        ("1 + *(int *)u64", 5, "other memory"),
        ("ports", 1, "NAME[0]"),
        ("2 + comm * 2", 5, "this is text"),
        ("(1 + 2", 7, "expected `)`"),
        ("1 2", 3, "expected an operator"),
        ("09", 1, "octal"),
        ("ntohs(1, 2)", 1, "too many"),
        (&format!("{}1{}", "(".repeat(65), ")".repeat(65)), 66, "nested over 64"),
        (&format!("{}1", "!".repeat(4000)), 66, "nested over 64"),
        (&format!("u8{}", "+1".repeat(513)), 1029, "over 512 operators"),
        (&"1".repeat(4097), 1, "over 4096 bytes"),
    ] {
        let mistake = compile(&sample, text).unwrap_err();
        assert_eq!(mistake.column(), column, "{mistake}");
        assert!(mistake.to_string().contains(remedy), "{mistake}");
    }
    let largest = format!("{}u8{}{}", "(".repeat(64), "+1".repeat(512), ")".repeat(64));
    assert_eq!(evaluate(&sample, &largest), "712");
}

/// The plain evaluator's view of a value: a mathematical integer, and its C type. It shares no
/// code with the real one.
#[derive(Clone, Copy, Debug)]
struct Plain {
    /// Nothing after a fault.
    value: Option<i128>,
    bits: u32,
    signed: bool,
}

impl Plain {
    fn to(self, bits: u32, signed: bool) -> Self {
        let least = if signed { -(1 << (bits - 1)) } else { 0 };
        let value = self.value.map(|value| (value - least).rem_euclid(1 << bits) + least);
        if bits < 32 {
            Self { value, bits: 32, signed: true }
        } else {
            Self { value, bits, signed }
        }
    }

    fn int(value: Option<i128>) -> Self {
        Self { value, bits: 32, signed: true }
    }

    fn common_type(self, other: Self) -> (u32, bool) {
        let bits = self.bits.max(other.bits);
        (bits, [self, other].iter().all(|side| side.signed || side.bits < bits))
    }

    fn apply(self, operator: &str, right: Self) -> Self {
        let truth = |side: Self| side.value.map(|value| value != 0);
        let (bits, signed) = match (operator, self.common_type(right)) {
            ("&&" | "||", _) => {
                let decided = truth(self) != Some(operator == "&&");
                return Self::int(truth(if decided { self } else { right }).map(i128::from));
            }
            (">>", _) => (self.bits, self.signed),
            ("<<", _) => (64, self.signed || self.bits < 64),
            ("*", (32, _)) => (64, true),
            (_, common) => common,
        };
        let (left, converted) = (self.to(bits, signed).value, right.to(bits, signed).value);
        let count = right.value.filter(|count| (0..64).contains(count));
        let fits = |value: &i128| !signed || matches!(value >> (bits - 1), -1 | 0);
        let value = left.zip(converted).and_then(|(a, b)| match operator {
            "+" => Some(a + b).filter(fits),
            "-" => Some(a - b).filter(fits),
            "*" => Some(a.wrapping_mul(b)).filter(fits),
            "/" => a.checked_div(b).filter(fits),
            "%" => a.checked_div(b).filter(fits).map(|quotient| a - quotient * b),
            "<<" => Some(a << count?),
            ">>" => Some(a >> count?),
            "&" => Some(a & b),
            "^" => Some(a ^ b),
            "|" => Some(a | b),
            _ => {
                let holds = [("<", a < b), ("<=", a <= b), (">", a > b), (">=", a >= b)];
                let holds = holds.into_iter().find(|(name, _)| *name == operator);
                Some(holds.map_or((a == b) == (operator == "=="), |(_, holds)| holds).into())
            }
        });
        let compares = ["<", "<=", ">", ">=", "==", "!="].contains(&operator);
        if compares { Self::int(value) } else { Self::int(value).to(bits, signed) }
    }
}

/// Text with no more brackets than precedence needs, how tightly it binds, and its plain value.
type Written = (String, usize, Plain);

const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];
const TIGHTEST: usize = LEVELS.len() + 1;
/// The sample's fields are named after their types.
const TYPES: [(&str, &str, u32, bool); 7] = [
    ("s8", "char", 8, true),
    ("u8", "unsigned char", 8, false),
    ("u16", "unsigned short", 16, false),
    ("s32", "int", 32, true),
    ("u32", "unsigned", 32, false),
    ("s64", "long", 64, true),
    ("u64", "unsigned long", 64, false),
];

fn at_least(level: usize, (text, tightness, _): &Written) -> String {
    if *tightness < level { format!("({text})") } else { text.clone() }
}

fn written(fields: [i64; 7]) -> impl Strategy<Value = Written> {
    let field = (0..TYPES.len()).prop_map(move |index| {
        let (name, _, bits, signed) = TYPES[index];
        (name.to_owned(), TIGHTEST, Plain::int(Some(fields[index].into())).to(bits, signed))
    });
    let literal = (0..70_i128).prop_map(|n| (n.to_string(), TIGHTEST, Plain::int(Some(n))));
    prop_oneof![field, literal].prop_recursive(5, 24, 3, |inner| {
        let binary = (inner.clone(), 0..LEVELS.len(), 0..12_usize, inner.clone());
        let binary = binary.prop_map(|(a, level, index, b)| {
            let operator = LEVELS[level][index % LEVELS[level].len()];
            let text =
                format!("{} {operator} {}", at_least(level + 1, &a), at_least(level + 2, &b));
            (text, level + 1, a.2.apply(operator, b.2))
        });
        let unary = (0..3 + TYPES.len(), inner.clone()).prop_map(|(index, a)| {
            let (prefix, plain) = match index {
                0 => ("-".into(), Plain::int(Some(0)).apply("-", a.2)),
                1 => ("~".into(), Plain::int(a.2.value.map(|n| !n)).to(a.2.bits, a.2.signed)),
                2 => ("!".into(), Plain::int(a.2.value.map(|n| (n == 0).into()))),
                _ => {
                    let (_, name, bits, signed) = TYPES[index - 3];
                    (format!("({name})"), a.2.to(bits, signed))
                }
            };
            (format!("{prefix} {}", at_least(TIGHTEST, &a)), TIGHTEST, plain)
        });
        let choice = [inner.clone(), inner.clone(), inner].prop_map(|[test, a, b]| {
            let (bits, signed) = a.2.common_type(b.2);
            let value = test.2.value.and_then(|n| if n == 0 { b.2.value } else { a.2.value });
            let text = format!("{} ? {} : {}", at_least(1, &test), a.0, b.0);
            (text, 0, Plain::int(value).to(bits, signed))
        });
        prop_oneof![6 => binary, 2 => unary, 1 => choice]
    })
}

fn fields_and_expression() -> impl Strategy<Value = ([i64; 7], Written)> {
    let value = prop_oneof![any::<i64>(), -3..4_i64, Just(i64::MIN), Just(i32::MIN.into())];
    prop::array::uniform7(value).prop_flat_map(|fields| (Just(fields), written(fields)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]

    #[test]
    fn agrees_with_a_plain_evaluator((fields, (text, _, plain)) in fields_and_expression()) {
        let mut sample = Sample::typical();
        for ((name, ..), value) in TYPES.iter().zip(fields) {
            sample.set(name, value.into());
        }
        let mut numeric = Numeric::compile(&Snippet::new(&text), &sample.format).unwrap();
        prop_assert_eq!(numeric.evaluate(&sample.event()), plain.value, "{}", text);
        prop_assert_eq!(numeric.faults.total(), u64::from(plain.value.is_none()));
    }

    #[test]
    fn any_text_is_refused_in_place_or_runs_on_any_payload(
        text in r#"(u8|s64|comm|ports|path|path_len|REC|->|\(char \*\)|\(long \*\)|sizeof|ksymbol\(|__print_flags\(|[-+*/%&!?:,(){}\[\]"'\\ 0-9]|\PC){0,8}"#,
        payload in prop::collection::vec(any::<u8>(), 0..70),
    ) {
        let sample = Sample { payload, ..Sample::typical() };
        match compile(&sample, &text) {
            Ok(_) => drop(evaluate(&sample, &text)),
            Err(mistake) => prop_assert!(mistake.column() <= text.chars().count() + 1),
        }
    }
}

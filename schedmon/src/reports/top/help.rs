//! `top -e EVENT help`: what a selector can say about an event.

use std::io::{self, Write};
use std::sync::Arc;

use serde_json::json;

use super::USAGE;
use crate::events::Format;
use crate::events::language::variables;

pub fn write_help(formats: &[Arc<Format>], json: bool, out: &mut impl Write) -> io::Result<()> {
    let attributes = || USAGE.attributes.iter().map(|attribute| attribute.help());
    for format in formats {
        let fields = variables(format);
        if json {
            let fields =
                fields.iter().map(|(name, c_type)| json!({ "name": name, "type": c_type }));
            let fields: Vec<_> = fields.collect();
            let attributes: Vec<_> = attributes().map(|(form, _)| form).collect();
            let event = format.to_string();
            writeln!(
                out,
                "{}",
                json!({ "event": event, "fields": fields, "attributes": attributes })
            )?;
            continue;
        }
        writeln!(out, "{format}/FILTER/ATTRIBUTE/.../ has these fields:")?;
        let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        for (name, c_type) in &fields {
            writeln!(out, "  {name:width$}  {c_type}")?;
        }
        writeln!(out)?;
    }
    if !json {
        writeln!(out, "top takes these attributes:")?;
        for (form, effect) in attributes() {
            writeln!(out, "  {form:13}  {effect}")?;
        }
        writeln!(out, "\nA FILTER compares fields with constants: common_pid != 0 && CPU == 1")?;
        writeln!(out, "An EXPR is C without side effects, with ksymbol(), ntohl() and ntohs().")?;
    }
    out.flush()
}

use std::io::{self, Write};

use quick_xml::escape::escape;

use super::Export;

const HEAD: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="kind" for="node" attr.name="kind" attr.type="string"/>
<key id="label" for="node" attr.name="label" attr.type="string"/>
<key id="document" for="node" attr.name="document" attr.type="string"/>
<key id="page" for="node" attr.name="page" attr.type="int"/>
<key id="path" for="node" attr.name="path" attr.type="string"/>
<key id="relation" for="edge" attr.name="relation" attr.type="string"/>
<graph edgedefault="directed">"#;

impl Export {
    pub(crate) fn graphml(&self, out: impl Write) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        writeln!(out, "{HEAD}")?;
        for (number, node) in self.nodes.iter().enumerate() {
            let page = node.page.map(|page| page.to_string());
            let values = [
                data("kind", node.kind),
                data("label", &node.label),
                data("document", &node.document),
                data("page", page.as_deref().unwrap_or_default()),
                data("path", node.path.as_deref().unwrap_or_default()),
            ];
            writeln!(out, r#"<node id="n{number}">{}</node>"#, values.concat())?;
        }
        for (from, to, relation) in &self.edges {
            writeln!(
                out,
                r#"<edge source="n{from}" target="n{to}">{}</edge>"#,
                data("relation", relation)
            )?;
        }
        writeln!(out, "</graph>\n</graphml>")?;
        out.flush()
    }
}

fn data(key: &str, value: &str) -> String {
    if value.is_empty() {
        return String::new();
    }
    // XML has no way to write these, not even as references.
    let value =
        value.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ");
    format!(r#"<data key="{key}">{}</data>"#, escape(&value))
}

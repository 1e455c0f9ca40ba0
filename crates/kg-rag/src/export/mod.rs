//! The graph for other programs, and for people.

mod graphml;

use std::io::{self, Write};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::json;

use crate::Found;
use crate::corpus::Corpus;
use crate::graph::{Edge, Node};
use crate::store::{Fault, Store};

/// Nodes are numbered by their place in the list.
#[derive(Serialize)]
pub(crate) struct Export {
    nodes: Vec<Item>,
    edges: Vec<(usize, usize, String)>,
}

#[derive(Default, Serialize)]
struct Item {
    kind: &'static str,
    label: String,
    /// For a passage: its lead-in and its chunk, by their numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    lead: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    chunk: Option<usize>,
    #[serde(skip_serializing_if = "String::is_empty")]
    document: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    page: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jpeg: Option<String>,
    #[serde(skip)]
    span: Range<usize>,
}

impl Export {
    pub(crate) fn new(store: &Store, corpus: &Corpus) -> Result<Self, Fault> {
        let at = |passage: usize, kind, label| Item {
            kind,
            label,
            document: corpus.document_of(passage).name.clone(),
            page: corpus.passages[passage].page,
            ..Item::default()
        };
        let mut nodes = Vec::new();
        for passage in 0..corpus.passages.len() {
            let text = &corpus.texts[passage];
            let label = if text.prose.is_empty() { &text.text } else { &text.prose }.to_string();
            let stored = &corpus.passages[passage];
            // A table's head adds nothing to its rows.
            let lead = stored.lead.filter(|&lead| corpus.passages[lead].searchable);
            let chunk = Some(corpus.passages.len() + stored.chunk);
            nodes.push(Item {
                span: text.start..text.end,
                lead,
                chunk,
                ..at(passage, "passage", label)
            });
        }
        nodes.extend(
            corpus
                .chunks
                .iter()
                .map(|chunk| at(chunk.passages.start, "chunk", chunk.heading.clone())),
        );
        nodes.extend(corpus.entities.iter().map(|name| Item {
            kind: "entity",
            label: name.clone(),
            ..Item::default()
        }));
        for figure in &corpus.figures {
            let item = at(figure.passage, "figure", figure.caption.clone());
            let jpeg =
                store.jpeg(&item.document, &figure.path)?.map(|jpeg| BASE64_STANDARD.encode(jpeg));
            nodes.push(Item { path: Some(figure.path.clone()), jpeg, ..item });
        }

        let number = |node| corpus.graph.index(node).index();
        let named = |(from, to, edge)| {
            let name = match edge {
                Edge::Mentions => "mentions",
                Edge::Relation(relation) => &corpus.relations[relation as usize],
                Edge::RefersTo => "refers to",
                Edge::Illustrates => "illustrates",
            };
            (number(from), number(to), name.to_owned())
        };
        let mut edges: Vec<_> = corpus.graph.edges().map(named).collect();
        for (passage, stored) in corpus.passages.iter().enumerate() {
            edges.push((number(Node::Chunk(stored.chunk as u32)), passage, "contains".to_owned()));
        }
        Ok(Self { nodes, edges })
    }

    pub(crate) fn page(
        &self,
        mut out: impl Write,
        search: Option<(&str, &Found)>,
    ) -> io::Result<()> {
        let search = search.map(
            |(question, found)| json!({"question": question, "found": self.numbers_of(found)}),
        );
        // No text can end the script element without a `<`.
        let data = json!({"graph": self, "search": search}).to_string().replace('<', "\\u003c");
        let script = include_str!("explorer.js");
        write!(
            out,
            "{}<script id=data type=application/json>{data}</script>\n<script>{script}</script>\n",
            include_str!("page.html").replace("/* shared */", local_web::STYLE)
        )?;
        out.flush()
    }

    fn numbers_of(&self, found: &Found) -> Vec<usize> {
        let is_found = |item: &Item| match item.kind {
            "passage" => found.passages.iter().any(|passage| {
                passage.document == item.document
                    && (passage.start..passage.end).contains(&item.span.start)
            }),
            "figure" => found.figures.iter().any(|figure| item.path.as_ref() == Some(&figure.path)),
            "entity" => found.entities.contains(&item.label),
            _ => false,
        };
        (0..self.nodes.len()).filter(|&number| is_found(&self.nodes[number])).collect()
    }
}

//! Walks a document's blocks, and keeps track of what each stands under.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use super::sentences::{self, Piece};
use super::{Analysis, Chunk, Figure, Mention, Passage, phrases, references};
use crate::read::{Block, Content, Kind, Picture, PictureSource};
use crate::words;

/// The paper's 1,200 tokens and its overlap of 100, at four tokens to three words.
const CHUNK_WORDS: usize = 900;
const OVERLAP_WORDS: usize = 75;
const MAX_CAPTION_WORDS: usize = 40;
/// An opening sentence this short, such as "Parking at night.", is a heading in all but form.
const MAX_TOPIC_WORDS: usize = 5;
/// A heading is repeated for each passage under it, so a very long one is cut.
const MAX_HEADING_BYTES: usize = 300;
/// How many of the nearest headings, and of the nearest lead-ins, make a passage's context.
const CONTEXT_DEPTH: usize = 2;
/// The relation between two entities that follow one another in a passage.
const CO_OCCURRENCE: &str = "occurs with";

pub(super) fn split(name: &str, content: &Content) -> Analysis {
    let mut walk = Walk {
        name,
        content,
        analysis: Analysis::default(),
        headings: Vec::new(),
        section: Section::default(),
    };
    let mut blocks = content
        .blocks
        .iter()
        .filter(|block| {
            has_prose(block)
                || !block.pictures.is_empty()
                || matches!(block.kind, Kind::SectionEnd { .. })
        })
        .peekable();
    while let Some(block) = blocks.next() {
        let next = blocks.peek().copied();
        match block.kind {
            Kind::SectionEnd { level } => walk.close_headings(level),
            Kind::Heading { level } if has_prose(block) => walk.heading(block, level, next),
            _ if has_prose(block) => walk.text(block),
            _ => walk.pictures(block, next),
        }
    }
    walk.end_section();
    let last = walk.analysis.passages.len().saturating_sub(1);
    for figure in &mut walk.analysis.figures {
        figure.passage = figure.passage.min(last);
    }
    walk.analysis
}

fn has_prose(block: &Block) -> bool {
    block.prose.text().contains(char::is_alphanumeric)
}

struct Walk<'a> {
    name: &'a str,
    content: &'a Content,
    analysis: Analysis,
    /// The open headings and their levels, outermost first.
    headings: Vec<(usize, String)>,
    section: Section,
}

#[derive(Default)]
struct Section {
    first_passage: usize,
    names: Vec<String>,
    /// Where its latest passage ends in the source.
    end: Option<usize>,
    topic: String,
    /// For each depth of list, the passage that leads into it.
    leads: Vec<Option<usize>>,
    table_head: Option<usize>,
}

impl Walk<'_> {
    fn heading(&mut self, block: &Block, level: usize, next: Option<&Block>) {
        self.close_headings(level);
        let text = words::tidy(block.prose.text());
        let title = text[..text.floor_char_boundary(MAX_HEADING_BYTES)].to_owned();
        self.section.names.extend(references::section_names(self.name, &title));

        // A heading that states something, or heads nothing, would otherwise never be cited.
        let heads_nothing = next
            .is_none_or(|next| matches!(next.kind, Kind::Heading { level: next } if next <= level));
        if heads_nothing
            || !block.pictures.is_empty()
            || (words::ends_sentence(&text) && words::count(&text) > MAX_TOPIC_WORDS)
        {
            self.text(block);
        }
        self.headings.push((level, title));
    }

    fn close_headings(&mut self, level: usize) {
        self.end_section();
        self.headings.retain(|&(outer, _)| outer < level);
    }

    fn text(&mut self, block: &Block) {
        let first = self.analysis.passages.len();
        let lead = match block.kind {
            Kind::Text { depth: depth @ 1.. } => {
                // A list may skip a level.
                self.section.leads.get(depth - 1).or(self.section.leads.last()).copied().flatten()
            }
            Kind::TableRow => self.section.table_head,
            _ => None,
        };
        if block.kind == (Kind::Text { depth: 0 }) {
            self.note_topic(block.prose.text());
        }
        for piece in sentences::pieces(block, &self.content.source) {
            self.piece(block, piece, lead);
        }
        for picture in &block.pictures {
            let passage = self.analysis.passages.get(first).map(|passage| passage.prose.clone());
            let text =
                Some(block.prose.text()).filter(|text| words::count(text) <= MAX_CAPTION_WORDS);
            let caption = match picture.description.trim() {
                "" => text.or(passage.as_deref()).unwrap_or_default(),
                description => description,
            };
            self.figure(picture, block.page, caption, first);
        }

        let last = (first..self.analysis.passages.len()).last();
        match block.kind {
            Kind::Text { depth } => {
                // Under a whole sentence, a nested list still belongs to the outer lead-in.
                let own = last.filter(|_| !words::ends_sentence(block.prose.text()));
                self.section.leads.resize(depth, lead);
                self.section.leads.push(own.or(lead));
            }
            Kind::TableHead => self.section.table_head = last,
            _ => {}
        }
    }

    fn note_topic(&mut self, paragraph: &str) {
        let opening = paragraph.unicode_sentences().next().unwrap_or_default();
        // A caption speaks of its own figure, and not of the next.
        let is_caption = || {
            self.analysis
                .figures
                .last()
                .is_some_and(|figure| figure.caption == words::tidy(paragraph))
        };
        if words::ends_sentence(opening)
            && words::count(opening) <= MAX_TOPIC_WORDS
            && !is_caption()
        {
            self.section.topic = words::tidy(opening);
        }
    }

    fn piece(&mut self, block: &Block, piece: Piece, lead: Option<usize>) {
        // The rows of a table name their columns, so its head has nothing of its own to say.
        let prose = if block.kind == Kind::TableHead {
            ""
        } else {
            &block.prose.text()[piece.prose.clone()]
        };
        let mut passage = self.passage(block, piece.source.clone(), prose, lead);
        for phrase in phrases::phrases(prose) {
            let start = piece.prose.start;
            let span = block.prose.source_of(start + phrase.start..start + phrase.end);
            if !span.is_empty() {
                let relation = if passage.mentions.is_empty() { "" } else { CO_OCCURRENCE };
                passage.mentions.push(Mention {
                    entity: phrases::name(&prose[phrase]),
                    span: self.in_file(span),
                    relation: relation.to_owned(),
                });
            }
        }
        let links =
            &block.links[block.links.partition_point(|link| link.at < piece.source.start)..];
        let links = links.iter().take_while(|link| link.at < piece.source.end);
        passage
            .references
            .extend(links.filter_map(|link| references::link_target(self.name, &link.address)));
        self.analysis.passages.push(passage);
    }

    /// A block of pictures alone. Their caption is a short paragraph below, or their description.
    fn pictures(&mut self, block: &Block, next: Option<&Block>) {
        let below =
            next.filter(|next| next.kind == (Kind::Text { depth: 0 }) && next.pictures.is_empty());
        let below = below.map(|next| words::tidy(next.prose.text())).unwrap_or_default();
        let caption = if words::count(&below) <= MAX_CAPTION_WORDS { below.as_str() } else { "" };

        let mut uncaptioned = Vec::new();
        for picture in &block.pictures {
            let description = words::tidy(&picture.description);
            let text = if description.is_empty() { caption } else { &description };
            self.figure(picture, block.page, text, self.analysis.passages.len());
            if !below.contains(&description) {
                uncaptioned.push(description);
            }
        }
        if !uncaptioned.is_empty() {
            let span = sentences::trim(&self.content.source, block.span.clone());
            let passage = self.passage(block, span, &uncaptioned.join("; "), None);
            self.analysis.passages.push(passage);
        }
    }

    fn figure(&mut self, picture: &Picture, page: Option<u32>, caption: &str, passage: usize) {
        let number = self.analysis.figures.len() + 1;
        let page = page.map(|page| format!("page={page}&")).unwrap_or_default();
        let embedded = || format!("{}#{page}figure={number}", self.name);
        let (path, address, drawing) = match &picture.source {
            PictureSource::Embedded(drawing) => (embedded(), None, Some(drawing.clone())),
            PictureSource::Address(address) if address.is_empty() => return,
            PictureSource::Address(address) if address.starts_with("data:") => {
                (embedded(), Some(address.clone()), None)
            }
            PictureSource::Address(address) => {
                (references::resolve(self.name, address), Some(address.clone()), None)
            }
        };
        let caption = words::tidy(caption);
        self.analysis.figures.push(Figure {
            path,
            caption,
            passage,
            address,
            digest: None,
            drawing,
        });
    }

    fn passage(
        &mut self,
        block: &Block,
        span: Range<usize>,
        prose: &str,
        lead: Option<usize>,
    ) -> Passage {
        let source = &self.content.source;
        let gap_start = self.section.end.replace(span.end).unwrap_or(span.start);
        let prose = words::tidy(prose);
        Passage {
            page: block.page,
            text: source[span.clone()].to_owned(),
            gap: source.get(gap_start..span.start).unwrap_or_default().to_owned(),
            span: self.in_file(span),
            context: self.context(&prose, lead),
            lead,
            mentions: Vec::new(),
            references: references::cited_labels(&prose),
            prose,
        }
    }

    fn context(&self, prose: &str, lead: Option<usize>) -> String {
        if prose.is_empty() {
            return String::new();
        }
        let passages = &self.analysis.passages;
        let leads = std::iter::successors(lead, |&lead| passages[lead].lead).take(CONTEXT_DEPTH);
        let mut parts: Vec<String> = leads.map(|lead| passages[lead].prose.clone()).collect();
        let topic = &self.section.topic;
        if !prose.starts_with(topic) && !parts.iter().any(|lead| lead.starts_with(topic)) {
            parts.push(topic.clone());
        }
        let titles = self.headings.iter().rev().map(|(_, title)| references::subject(title));
        parts.extend(
            titles.filter(|title| !title.is_empty()).take(CONTEXT_DEPTH).map(|title| title + "."),
        );
        parts.reverse();
        words::tidy(&parts.join(" "))
    }

    fn in_file(&self, span: Range<usize>) -> Range<usize> {
        self.content.offsets.in_file(span.start)..self.content.offsets.in_file(span.end)
    }

    /// Makes the section's chunks. One without passages leaves its names to the next.
    fn end_section(&mut self) {
        let passages = &self.analysis.passages;
        let mut start = self.section.first_passage;
        if start == passages.len() {
            return;
        }
        let next = Section { first_passage: passages.len(), ..Section::default() };
        let mut names = std::mem::replace(&mut self.section, next).names;
        let titles: Vec<&str> = self.headings.iter().map(|(_, title)| title.as_str()).collect();
        loop {
            let end = start + fitting(passages[start..].iter(), CHUNK_WORDS).max(1);
            let (heading, names) = (titles.join(" > "), std::mem::take(&mut names));
            self.analysis.chunks.push(Chunk { heading, passages: start..end, names });
            if end == passages.len() {
                return;
            }
            start = end - fitting(passages[start + 1..end].iter().rev(), OVERLAP_WORDS);
        }
    }
}

/// How many of the passages fit in so many words.
fn fitting<'a>(passages: impl Iterator<Item = &'a Passage>, limit: usize) -> usize {
    let totals = passages.scan(0, |total, passage| {
        *total += words::count(&passage.text);
        Some(*total)
    });
    totals.take_while(|&total| total <= limit).count()
}

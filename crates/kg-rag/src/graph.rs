//! The graph of entities, figures, chunks and passages.

use petgraph::graph::{NodeIndex, UnGraph};

use crate::corpus::Corpus;

/// A node, by its number in the [`Corpus`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Node {
    Passage(u32),
    Chunk(u32),
    Entity(u32),
    Figure(u32),
}

/// What the kinds of its ends are says what an edge means:
///
/// - entity and passage: the passage mentions the entity;
/// - entity and entity: one follows the other in some passage;
/// - passage and chunk: the passage refers to the chunk;
/// - figure and passage: the passage is the figure's caption, or the text nearest to it.
#[derive(Default)]
pub(crate) struct Graph {
    graph: UnGraph<Node, ()>,
    first_chunk: usize,
    first_entity: usize,
    first_figure: usize,
    /// How many passages mention each entity.
    frequencies: Vec<u32>,
}

impl Graph {
    /// `mentions` pairs passages with entities, in reading order; `references`, with chunks.
    pub(crate) fn new(
        corpus: &Corpus,
        mentions: &[(u32, u32)],
        references: &[(usize, usize)],
    ) -> Self {
        let first_chunk = corpus.passages.len();
        let first_entity = first_chunk + corpus.chunks.len();
        let first_figure = first_entity + corpus.entities.len();
        let mut this = Self {
            graph: UnGraph::with_capacity(first_figure + corpus.figures.len(), 2 * mentions.len()),
            first_chunk,
            first_entity,
            first_figure,
            frequencies: vec![0; corpus.entities.len()],
        };
        let nodes = (0..corpus.passages.len() as u32)
            .map(Node::Passage)
            .chain((0..corpus.chunks.len() as u32).map(Node::Chunk))
            .chain((0..corpus.entities.len() as u32).map(Node::Entity))
            .chain((0..corpus.figures.len() as u32).map(Node::Figure));
        for node in nodes {
            this.graph.add_node(node);
        }

        let mut latest_mention = vec![None; corpus.entities.len()];
        for &(passage, entity) in mentions {
            if latest_mention[entity as usize].replace(passage) != Some(passage) {
                this.frequencies[entity as usize] += 1;
                this.connect(Node::Passage(passage), Node::Entity(entity));
            }
        }
        for (left, right) in neighbouring_entities(mentions) {
            this.connect(Node::Entity(left), Node::Entity(right));
        }
        for &(passage, chunk) in references {
            this.connect(Node::Passage(passage as u32), Node::Chunk(chunk as u32));
        }
        for (number, figure) in (0..).zip(&corpus.figures) {
            this.connect(Node::Figure(number), Node::Passage(figure.passage as u32));
        }
        this
    }

    fn index(&self, node: Node) -> NodeIndex {
        NodeIndex::new(match node {
            Node::Passage(number) => number as usize,
            Node::Chunk(number) => self.first_chunk + number as usize,
            Node::Entity(number) => self.first_entity + number as usize,
            Node::Figure(number) => self.first_figure + number as usize,
        })
    }

    fn connect(&mut self, from: Node, to: Node) {
        self.graph.add_edge(self.index(from), self.index(to), ());
    }

    /// The numbers of the neighbours of `node` that are of one kind.
    fn neighbours(&self, node: Node, kind: fn(u32) -> Node) -> impl Iterator<Item = usize> {
        self.graph.neighbors(self.index(node)).filter_map(move |index| {
            let neighbour = self.graph[index];
            let (Node::Passage(number)
            | Node::Chunk(number)
            | Node::Entity(number)
            | Node::Figure(number)) = neighbour;
            (kind(number) == neighbour).then_some(number as usize)
        })
    }

    pub(crate) fn frequency(&self, entity: usize) -> usize {
        self.frequencies[entity] as usize
    }

    pub(crate) fn entities_in(&self, passage: usize) -> impl Iterator<Item = usize> {
        self.neighbours(Node::Passage(passage as u32), Node::Entity)
    }

    pub(crate) fn passages_with(&self, entity: usize) -> impl Iterator<Item = usize> {
        self.neighbours(Node::Entity(entity as u32), Node::Passage)
    }

    pub(crate) fn related_entities(&self, entity: usize) -> impl Iterator<Item = usize> {
        self.neighbours(Node::Entity(entity as u32), Node::Entity)
    }

    pub(crate) fn chunks_cited_by(&self, passage: usize) -> impl Iterator<Item = usize> {
        self.neighbours(Node::Passage(passage as u32), Node::Chunk)
    }

    pub(crate) fn figures_at(&self, passage: usize) -> impl Iterator<Item = usize> {
        self.neighbours(Node::Passage(passage as u32), Node::Figure)
    }
}

fn neighbouring_entities(mentions: &[(u32, u32)]) -> Vec<(u32, u32)> {
    let mut pairs: Vec<_> = mentions
        .array_windows()
        .filter(|[(passage, entity), (next_passage, next)]| {
            passage == next_passage && entity != next
        })
        .map(|&[(_, entity), (_, next)]| (entity.min(next), entity.max(next)))
        .collect();
    pairs.sort_unstable();
    pairs.dedup();
    pairs
}

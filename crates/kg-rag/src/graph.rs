//! The graph of entities, figures, chunks and passages.

use petgraph::graph::{NodeIndex, UnGraph};
use petgraph::visit::EdgeRef;

use crate::corpus::Corpus;

/// A node, by its number in the [`Corpus`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Node {
    Passage(u32),
    Chunk(u32),
    Entity(u32),
    Figure(u32),
}

#[derive(Clone, Copy)]
pub(crate) enum Edge {
    /// From a passage to an entity.
    Mentions,
    /// From an entity to the one that follows it in some passage, with the number of its type.
    Relation(u32),
    /// From a passage to a chunk.
    RefersTo,
    /// From a figure to its caption, or the text nearest to it.
    Illustrates,
}

#[derive(Clone, Copy)]
pub(crate) struct Mention {
    pub passage: u32,
    pub entity: u32,
    /// The type of its relation to the mention before it.
    pub relation: Option<u32>,
}

/// Edges are followed in both directions.
#[derive(Default)]
pub(crate) struct Graph {
    graph: UnGraph<Node, Edge>,
    first_chunk: usize,
    first_entity: usize,
    first_figure: usize,
    /// The passages that mention each entity. A search reads these too often to follow edges for them.
    mentioning: Vec<Vec<u32>>,
}

impl Graph {
    /// `mentions` are in reading order. `references` pairs passages with chunks.
    pub(crate) fn new(
        corpus: &Corpus,
        mentions: &[Mention],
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
            mentioning: vec![Vec::new(); corpus.entities.len()],
        };
        let nodes = (0..corpus.passages.len() as u32)
            .map(Node::Passage)
            .chain((0..corpus.chunks.len() as u32).map(Node::Chunk))
            .chain((0..corpus.entities.len() as u32).map(Node::Entity))
            .chain((0..corpus.figures.len() as u32).map(Node::Figure));
        for node in nodes {
            this.graph.add_node(node);
        }

        for &Mention { passage, entity, .. } in mentions {
            if this.mentioning[entity as usize].last() != Some(&passage) {
                this.mentioning[entity as usize].push(passage);
                this.connect(Node::Passage(passage), Node::Entity(entity), Edge::Mentions);
            }
        }
        for (from, to, relation) in relations(mentions) {
            this.connect(Node::Entity(from), Node::Entity(to), Edge::Relation(relation));
        }
        for &(passage, chunk) in references {
            this.connect(Node::Passage(passage as u32), Node::Chunk(chunk as u32), Edge::RefersTo);
        }
        for (number, figure) in (0..).zip(&corpus.figures) {
            this.connect(
                Node::Figure(number),
                Node::Passage(figure.passage as u32),
                Edge::Illustrates,
            );
        }
        this
    }

    pub(crate) fn index(&self, node: Node) -> NodeIndex {
        NodeIndex::new(match node {
            Node::Passage(number) => number as usize,
            Node::Chunk(number) => self.first_chunk + number as usize,
            Node::Entity(number) => self.first_entity + number as usize,
            Node::Figure(number) => self.first_figure + number as usize,
        })
    }

    fn connect(&mut self, from: Node, to: Node, edge: Edge) {
        self.graph.add_edge(self.index(from), self.index(to), edge);
    }

    pub(crate) fn edges(&self) -> impl Iterator<Item = (Node, Node, Edge)> {
        let edges = self.graph.edge_references();
        edges.map(|edge| (self.graph[edge.source()], self.graph[edge.target()], *edge.weight()))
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
        self.mentioning[entity].len()
    }

    pub(crate) fn entities_in(&self, passage: usize) -> impl Iterator<Item = usize> {
        self.neighbours(Node::Passage(passage as u32), Node::Entity)
    }

    pub(crate) fn passages_with(&self, entity: usize) -> impl Iterator<Item = usize> {
        self.mentioning[entity].iter().map(|&passage| passage as usize)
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

fn relations(mentions: &[Mention]) -> Vec<(u32, u32, u32)> {
    let related = |[before, after]: &[Mention; 2]| {
        (before.entity != after.entity).then_some((before.entity, after.entity, after.relation?))
    };
    let mut relations: Vec<_> = mentions.array_windows().filter_map(related).collect();
    relations.sort_unstable();
    relations.dedup();
    relations
}

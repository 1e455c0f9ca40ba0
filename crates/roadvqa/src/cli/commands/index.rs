use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::ArgGroup;
use kg_rag::{Document, Index, Query};
use serde_json::json;

use crate::documents::{self, DocumentFlags, IndexingFlags};
use crate::model::ModelFlags;
use crate::output;

/// Keep an index of documents to cite from
#[derive(clap::Args)]
#[command(after_help = "Example:\n  roadvqa index add rules/ --index rules.db")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add documents, or bring the index up to date with them
    #[command(after_help = "Example:\n  roadvqa index add rules/ --index rules.db")]
    Add {
        /// Documents (Markdown, text, HTML, DOCX, PDF, scans), or folders of them
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        indexing: IndexingFlags,
        /// Have the model extract more entities and relations; its replies are cached
        #[arg(long)]
        extract: bool,
        #[command(flatten)]
        model: Box<ModelFlags>,
    },
    /// Remove documents
    #[command(after_help = "Example:\n  roadvqa index remove old.pdf --index rules.db")]
    Remove {
        /// Their files, or their names as `index list` prints them
        #[arg(required = true)]
        documents: Vec<String>,
        #[command(flatten)]
        target: Target,
    },
    /// List the documents
    #[command(after_help = "Example:\n  roadvqa index list --index rules.db")]
    List(Target),
    /// Verify the index, and name the documents whose files have changed
    #[command(after_help = "Example:\n  roadvqa index check --index rules.db")]
    Check(Target),
    /// Write the graph as GraphML, or as a page in which to explore it
    #[command(group = ArgGroup::new("source").args(["index", "docs"]).required(true).multiple(true))]
    #[command(after_help = "Example:\n  roadvqa index export graph.html --index rules.db")]
    Export {
        /// A .graphml or .html file
        out: PathBuf,
        /// Open the page on the subgraph of this question
        #[arg(long, value_name = "QUESTION")]
        query: Option<String>,
        #[command(flatten)]
        documents: DocumentFlags,
    },
}

#[derive(clap::Args)]
struct Target {
    /// The index
    #[arg(long, value_name = "FILE")]
    index: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self.action {
            Action::Add { paths, target, indexing, extract, model } => {
                target.add(&paths, &indexing, extract.then_some(&model))
            }
            Action::Export { out, query, documents } => export(&out, query.as_deref(), &documents),
            Action::Remove { documents, target } => target.remove(&documents),
            Action::List(target) => target.list(),
            Action::Check(target) => target.check(),
        }
    }
}

fn export(out: &Path, question: Option<&str>, documents: &DocumentFlags) -> anyhow::Result<()> {
    let extension = out.extension().unwrap_or_default().to_ascii_lowercase();
    let is_page = extension == "html" || extension == "htm";
    ensure!(is_page || extension == "graphml", "{} must end in .graphml or .html", out.display());
    ensure!(is_page || question.is_none(), "--query is for a page: name an .html file");

    safekeep::protect_inputs([out], documents.inputs())?;

    let (index, found) = match question {
        Some(question) => {
            let (index, embedder, options) = documents.open()?;
            let found = index.search(&Query::new(question), &embedder, &options)?;
            (index, Some(found))
        }
        None => (documents.index()?, None),
    };
    safekeep::protect_inputs(
        [out],
        index.documents()?.into_iter().filter_map(|document| document.file),
    )?;
    let mut exported = Vec::new();
    match is_page {
        true => index.export_page(&mut exported, question.zip(found.as_ref()))?,
        false => index.export_graphml(&mut exported)?,
    }
    Ok(safekeep::write(out, exported)?)
}

impl Target {
    fn add(
        &self,
        paths: &[PathBuf],
        indexing: &IndexingFlags,
        extract_with: Option<&ModelFlags>,
    ) -> anyhow::Result<()> {
        let model = extract_with.map(ModelFlags::load).transpose()?;
        let extractor = model.as_deref().map(documents::extractor).transpose()?;
        let kg_rag::Report { added, updated, unchanged, removed, failed, .. } =
            indexing.documents(paths, Some(&self.index)).update(extractor.as_ref())?.2;

        let counts = [&added, &updated, &unchanged, &removed].map(Vec::len);
        let [new, changed, same, gone] = counts;
        self.print(
            &json!({"added": added, "updated": updated, "unchanged": unchanged, "removed": removed}),
            format!("{new} added, {changed} updated, {same} unchanged, {gone} removed"),
        )?;
        ensure!(failed.is_empty(), "{} of the files or folders could not be indexed", failed.len());
        ensure!(counts != [0; 4], roadvqa::Error::NoDocuments { paths: paths.to_vec() });
        Ok(())
    }

    fn remove(&self, documents: &[String]) -> anyhow::Result<()> {
        Index::open(&self.index)?.remove(documents)?;
        self.print(&json!({"removed": documents}), format!("{} removed", documents.len()))
    }

    fn list(&self) -> anyhow::Result<()> {
        let index = Index::open(&self.index)?;
        let documents = index.documents()?;
        let mut table = String::from("chunks  passages  figures  document");
        for Document { document, chunks, passages, figures, .. } in &documents {
            table += &format!("\n{chunks:>6}  {passages:>8}  {figures:>7}  {document}");
        }
        self.print(&json!({"documents": documents, "embedder": index.embedder()?}), table)
    }

    fn check(&self) -> anyhow::Result<()> {
        let stale = Index::open(&self.index)?.check()?;
        for document in &stale {
            output::note(format_args!(
                "warning: {document} has changed or gone since it was added"
            ));
        }
        self.print(&json!({"stale": stale}), format!("{} is sound", self.index.display()))
    }

    fn print(&self, json: &serde_json::Value, text: String) -> anyhow::Result<()> {
        if self.json { output::json_line(json) } else { Ok(writeln!(output::Stdout, "{text}")?) }
    }
}

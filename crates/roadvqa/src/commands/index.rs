use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use kg_rag::{Document, Index};
use serde_json::json;

use crate::documents::{self, EmbedderFlag};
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
    Add {
        /// Markdown or text files, or folders of them
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        embedder: EmbedderFlag,
    },
    /// Remove documents
    Remove {
        /// Their names as `index list` prints them, or their files
        #[arg(required = true)]
        documents: Vec<String>,
        #[command(flatten)]
        target: Target,
    },
    /// List the documents
    List(Target),
    /// Verify the index, and name the documents whose files have changed
    Check(Target),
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
            Action::Add { paths, target, embedder } => target.add(&paths, &embedder),
            Action::Remove { documents, target } => target.remove(&documents),
            Action::List(target) => target.list(),
            Action::Check(target) => target.check(),
        }
    }
}

impl Target {
    fn add(&self, paths: &[PathBuf], embedder: &EmbedderFlag) -> anyhow::Result<()> {
        // A mistyped path should leave no empty index behind.
        documents::canonical(paths)?;
        let mut index = Index::open_or_create(&self.index)?;
        let embedder = embedder.load(Some(&index))?;
        let kg_rag::Report { added, updated, unchanged, removed, failed, .. } =
            documents::add(&mut index, paths, &embedder)?;

        let counts = [&added, &updated, &unchanged, &removed].map(Vec::len);
        let [new, changed, same, gone] = counts;
        self.print(
            &json!({"added": added, "updated": updated, "unchanged": unchanged, "removed": removed}),
            format!("{new} added, {changed} updated, {same} unchanged, {gone} removed"),
        )?;
        ensure!(failed.is_empty(), "{} of the files could not be indexed", failed.len());
        ensure!(counts != [0; 4], "{}", documents::no_documents_in(paths));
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
        if self.json { output::json_line(json) } else { Ok(writeln!(io::stdout(), "{text}")?) }
    }
}

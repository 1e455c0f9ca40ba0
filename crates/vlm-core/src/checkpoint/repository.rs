//! Downloads a model's files into the cache layout of `huggingface_hub`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use safekeep::Lock;
use serde_json::Value;
use ureq::http::StatusCode;

use super::hub::{Hub, is_plain_name, offline, refusal};
use crate::options::OnDownload;
use crate::{Download, LoadError};

/// How long it is believed that a file is absent, where the hub has twice said so without its code for that.
const UNCONFIRMED_FOR: Duration = Duration::from_secs(24 * 3600);

/// Whether a model can do without a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// What is remembered of its absence is believed, and so is its absence from the cache when the hub is out of reach.
    Optional,
    /// The hub is asked, whatever it said before.
    Required,
}

enum Outcome {
    Whole,
    Absent,
    /// A 404 that does not say why, as mirrors and proxies send.
    SeemsAbsent,
}

/// One model on the hub, held at one commit so that its files belong together.
pub(super) struct Repository {
    hub: Hub,
    name: String,
    folder: PathBuf,
    commit: String,
    on_download: Option<OnDownload>,
    /// Spares each further optional file the wait for a time-out.
    is_unreachable: AtomicBool,
}

impl Repository {
    /// Takes the cached commit if there is one, and touches the network only if not.
    pub(super) fn open(
        name: &str,
        hub: Hub,
        on_download: Option<OnDownload>,
    ) -> Result<Self, LoadError> {
        let not_found = |reason: String| LoadError::NotFound { model: name.to_owned(), reason };
        if !is_hub_name(name) {
            return Err(not_found(
                "it is neither a folder nor a hub name of the form OWNER/MODEL".to_owned(),
            ));
        }
        let folder = hub.cache.join(format!("models--{}", name.replace('/', "--")));
        let reference = folder.join("refs").join("main");
        let commit = match fs::read_to_string(&reference) {
            Ok(commit) if is_commit(commit.trim()) => commit.trim().to_owned(),
            _ => {
                let commit = latest_commit(&hub, name)
                    .map_err(|error| not_found(format!("there is no such folder, and {error}")))?;
                safekeep::write(&reference, &commit)?;
                commit
            }
        };
        Ok(Self {
            hub,
            name: name.to_owned(),
            folder,
            commit,
            on_download,
            is_unreachable: AtomicBool::new(false),
        })
    }

    /// The folder of the files that have downloaded whole.
    pub(super) fn snapshot(&self) -> PathBuf {
        self.folder.join("snapshots").join(&self.commit)
    }

    /// Fetches a file, going on from where an earlier run stopped. `None` if the model has none.
    pub(super) fn download(&self, file: &str, need: Need) -> Result<Option<PathBuf>, LoadError> {
        let listed = self.is_listed(file);
        let may_do_without = need == Need::Optional && listed != Some(true);
        let is_unreachable = || self.is_unreachable.load(Ordering::Relaxed);
        if may_do_without
            && (listed == Some(false) || self.is_remembered_absent(file) || is_unreachable())
        {
            return Ok(None);
        }
        match self.fetch(file) {
            Err(_)
                if may_do_without
                    && (is_unreachable() || self.note(".not_found", file).exists()) =>
            {
                Ok(None)
            }
            fetched => fetched.map_err(|error| LoadError::Download {
                model: self.name.clone(),
                file: file.to_owned(),
                reason: error.to_string(),
            }),
        }
    }

    /// Whether the model has the file, if `hf download` has left its list of files.
    fn is_listed(&self, file: &str) -> Option<bool> {
        let list =
            fs::read(self.folder.join("trees").join(format!("{}.json", self.commit))).ok()?;
        Some(serde_json::from_slice::<Value>(&list).ok()?["files"].as_object()?.contains_key(file))
    }

    /// Where something is noted of a file. `.no_exist` is `huggingface_hub`'s own, and `.not_found` has a byte for each bare 404.
    fn note(&self, kind: &str, file: &str) -> PathBuf {
        self.folder.join(kind).join(&self.commit).join(file)
    }

    fn is_remembered_absent(&self, file: &str) -> bool {
        let is_fresh = |note: &fs::Metadata| {
            note.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < UNCONFIRMED_FOR))
        };
        self.note(".no_exist", file).exists()
            || self
                .note(".not_found", file)
                .metadata()
                .is_ok_and(|note| note.len() > 1 && is_fresh(&note))
    }

    fn fetch(&self, file: &str) -> io::Result<Option<PathBuf>> {
        if self.hub.offline {
            self.is_unreachable.store(true, Ordering::Relaxed);
            return Err(offline());
        }
        let lock = Lock::wait(&self.folder.join("download.lock"), || {})?;
        let destination = self.snapshot().join(file);
        // Another process may have fetched it while this one waited.
        if destination.is_file() {
            return Ok(Some(destination));
        }
        // With no lock, another process could be adding to a file of the usual name.
        let owner = if lock.is_held() { String::new() } else { format!(".{}", std::process::id()) };
        let name = format!("{}-{}{owner}.incomplete", self.commit, file.replace('/', "-"));
        let partial = self.folder.join("blobs").join(name);
        create_parent(&partial)?;

        loop {
            let held = length(&partial);
            let (note, contents) = match self.append_rest(file, &partial) {
                Ok(Outcome::Whole) => break,
                Ok(Outcome::Absent) => (self.note(".no_exist", file), ""),
                Ok(Outcome::SeemsAbsent) => {
                    let note = self.note(".not_found", file);
                    let contents = if note.exists() { ".." } else { "." };
                    (note, contents)
                }
                Err(_) if length(&partial) > held => continue,
                Err(error) if held > 0 => {
                    // The file exists, then, and must not pass for absent.
                    self.is_unreachable.store(false, Ordering::Relaxed);
                    return Err(io::Error::other(format!(
                        "{error}; it is half downloaded, and the next run resumes it"
                    )));
                }
                Err(error) => return Err(error),
            };
            safekeep::write(&note, contents)?;
            return Ok(None);
        }
        create_parent(&destination)?;
        fs::rename(&partial, &destination)?;
        Ok(Some(destination))
    }

    /// Completes `partial`.
    fn append_rest(&self, file: &str, partial: &Path) -> io::Result<Outcome> {
        let held = length(partial);
        let response =
            self.hub.request("GET", &format!("{}/resolve/{}/{file}", self.name, self.commit), held);
        let response =
            response.inspect_err(|_| self.is_unreachable.store(true, Ordering::Relaxed))?;
        let mut done = match response.status() {
            StatusCode::OK => 0,
            StatusCode::PARTIAL_CONTENT => held,
            StatusCode::RANGE_NOT_SATISFIABLE if held > 0 => {
                fs::remove_file(partial)?;
                return self.append_rest(file, partial);
            }
            StatusCode::NOT_FOUND => match response.headers().get("x-error-code") {
                None => return Ok(Outcome::SeemsAbsent),
                Some(code) if code == "EntryNotFound" => return Ok(Outcome::Absent),
                // A missing commit is a 404 too.
                Some(_) => return Err(refusal(StatusCode::NOT_FOUND)),
            },
            status => return Err(refusal(status)),
        };
        let mut output = File::options()
            .create(true)
            .write(true)
            .append(done > 0)
            .truncate(done == 0)
            .open(partial)?;
        let total = response.body().content_length().map(|rest| done + rest);
        let (mut body, mut buffer) = (response.into_body().into_reader(), vec![0; 1 << 20]);
        loop {
            let count = body.read(&mut buffer)?;
            output.write_all(&buffer[..count])?;
            done += count as u64;
            if let Some(report) = &self.on_download {
                report(Download {
                    model: &self.name,
                    name: file,
                    done,
                    total: if count == 0 { Some(done) } else { total },
                });
            }
            if count == 0 {
                return output.sync_all().map(|()| Outcome::Whole);
            }
        }
    }
}

fn latest_commit(hub: &Hub, name: &str) -> io::Result<String> {
    let response = hub.request("HEAD", &format!("{name}/resolve/main/config.json"), 0)?;
    if !response.status().is_success() {
        return Err(refusal(response.status()));
    }
    let commit = response.headers().get("x-repo-commit").and_then(|value| value.to_str().ok());
    commit
        .filter(|commit| is_commit(commit))
        .map(str::to_owned)
        .ok_or_else(|| io::Error::other("the hub named no commit"))
}

fn is_hub_name(name: &str) -> bool {
    name.split_once('/').is_some_and(|(owner, model)| is_plain_name(owner) && is_plain_name(model))
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}

fn create_parent(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)
        .map_err(|error| io::Error::other(format!("cannot create {}: {error}", folder.display())))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;
    use std::sync::{Arc, Mutex};
    use std::thread::JoinHandle;

    use super::*;

    const COMMIT: &str = "200 OK\r\nx-repo-commit: 0123456789012345678901234567890123456789\r\nContent-Length: 0\r\n\r\n";

    /// A hub that gives these replies in turn, and then returns the requests that it got.
    fn serve(cache: &Path, replies: &'static [&str]) -> (Hub, JoinHandle<Vec<String>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let answer = |reply| {
                let (mut stream, _) = listener.accept().unwrap();
                let request: Vec<_> = BufReader::new(&stream)
                    .lines()
                    .map(Result::unwrap)
                    .take_while(|line| !line.is_empty())
                    .collect();
                write!(stream, "HTTP/1.1 {reply}").unwrap();
                request.join("\n").to_lowercase()
            };
            replies.iter().map(answer).collect()
        });
        let hub = Hub::from_variables(|name| match name {
            "HF_ENDPOINT" => Some(endpoint.clone()),
            "HF_HOME" => Some(cache.display().to_string()),
            _ => None,
        });
        (hub, server)
    }

    #[test]
    fn a_broken_download_is_not_taken_for_whole_and_resumes() {
        let cache = tempfile::tempdir().unwrap();
        let (hub, _) = serve(
            cache.path(),
            &[COMMIT, "200 OK\r\nContent-Length: 6\r\n\r\nabc", "503 Busy\r\n\r\n"],
        );
        let repository = Repository::open("owner/model", hub, None).unwrap();
        let error = repository.download("weights", Need::Optional).unwrap_err().to_string();
        assert!(error.contains("503") && error.contains("half downloaded"), "{error}");
        assert!(!repository.snapshot().join("weights").exists());

        let (hub, server) =
            serve(cache.path(), &["206 Partial Content\r\nContent-Length: 3\r\n\r\ndef"]);
        let last_report = Arc::new(Mutex::new(None));
        let record = last_report.clone();
        let report: OnDownload =
            Arc::new(move |file| *record.lock().unwrap() = Some((file.done, file.total)));
        let path = Repository::open("owner/model", hub, Some(report))
            .unwrap()
            .download("weights", Need::Optional)
            .unwrap()
            .unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "abcdef");
        assert!(server.join().unwrap()[0].contains("range: bytes=3-"));
        assert_eq!(*last_report.lock().unwrap(), Some((6, Some(6))));
    }

    #[test]
    fn a_server_that_ignores_ranges_starts_the_file_again() {
        let cache = tempfile::tempdir().unwrap();
        let replies = &[
            COMMIT,
            "200 OK\r\nContent-Length: 6\r\n\r\nabc",
            "200 OK\r\nContent-Length: 6\r\n\r\nabcdef",
        ];
        let repository =
            Repository::open("owner/model", serve(cache.path(), replies).0, None).unwrap();
        assert_eq!(
            fs::read_to_string(repository.download("weights", Need::Optional).unwrap().unwrap())
                .unwrap(),
            "abcdef"
        );
    }

    #[test]
    fn only_a_missing_file_is_remembered_as_missing() {
        let cache = tempfile::tempdir().unwrap();
        let replies = &[
            COMMIT,
            "404 Not Found\r\nX-Error-Code: RevisionNotFound\r\n\r\n",
            "404 Not Found\r\nX-Error-Code: EntryNotFound\r\n\r\n",
        ];
        let (hub, server) = serve(cache.path(), replies);
        let repository = Repository::open("owner/model", hub, None).unwrap();
        assert!(repository.download("weights", Need::Optional).is_err());
        assert_eq!(repository.download("weights", Need::Optional).unwrap(), None);
        server.join().unwrap();
        assert_eq!(repository.download("weights", Need::Optional).unwrap(), None);
    }

    #[test]
    fn one_bare_404_is_not_remembered_and_no_absence_of_a_required_file_is() {
        const BARE: &str = "404 Not Found\r\nContent-Length: 0\r\n\r\n";
        const FOUND: &str = "200 OK\r\nContent-Length: 1\r\n\r\na";
        let cache = tempfile::tempdir().unwrap();
        let (hub, server) = serve(cache.path(), &[COMMIT, BARE, FOUND, BARE, BARE, FOUND]);
        let repository = Repository::open("owner/model", hub, None).unwrap();
        let has = |file, need| repository.download(file, need).unwrap().is_some();
        assert_eq!([(); 2].map(|()| has("glitch", Need::Optional)), [false, true]);
        assert_eq!([(); 3].map(|()| has("late", Need::Optional)), [false; 3]);
        assert!(has("late", Need::Required));
        server.join().unwrap();
    }

    #[test]
    fn offline_a_file_is_absent_unless_it_is_needed_or_listed() {
        let cache = tempfile::tempdir().unwrap();
        let mut repository =
            Repository::open("owner/model", serve(cache.path(), &[COMMIT]).0, None).unwrap();
        repository.hub.offline = true;
        assert_eq!(repository.download("extra", Need::Optional).unwrap(), None);
        assert!(
            repository
                .download("extra", Need::Required)
                .unwrap_err()
                .to_string()
                .contains("HF_HUB_OFFLINE")
        );

        let list = repository.folder.join("trees").join(format!("{}.json", repository.commit));
        safekeep::write(&list, r#"{"format_version": 1, "files": {"extra": {"size": 1}}}"#)
            .unwrap();
        assert!(repository.download("extra", Need::Optional).is_err());
        assert_eq!(repository.download("other", Need::Optional).unwrap(), None);
    }

    #[test]
    fn an_unknown_model_and_a_path_are_told_apart() {
        let cache = tempfile::tempdir().unwrap();
        let open = |name, replies| {
            Repository::open(name, serve(cache.path(), replies).0, None).err().unwrap().to_string()
        };
        assert!(open("owner/typo", &["401 Unauthorized\r\n\r\n"]).contains("check the name"));
        assert!(open("../owner/model", &[]).contains("neither a folder nor a hub name"));
    }
}

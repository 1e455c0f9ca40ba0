//! Each promise, on files that the test makes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use safekeep::{
    Cause, Digest, Identity, Journal, Lock, Log, Replacement, cache, protect_existing,
    protect_inputs, read_log,
};

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn set_modified(path: &Path, time: SystemTime) {
    File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
}

#[test]
fn an_input_is_known_under_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    safekeep::write(&at("data/in.txt"), "x").unwrap();
    fs::hard_link(at("data/in.txt"), at("hard")).unwrap();
    let mut spellings = vec!["data/../data/in.txt", "hard"];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("data", at("link")).unwrap();
        spellings.push("link/in.txt");
    }
    for output in spellings {
        let refusal = protect_inputs([at(output)], [at("absent"), at("data/in.txt")]).unwrap_err();
        assert!(matches!(refusal.cause, Cause::IsInput), "{output}");
    }
    assert!(protect_inputs([at("data/in.txt")], [at("data")]).is_err());
    assert!(protect_inputs([at("data/new.txt")], [at("data")]).is_ok());
    assert!(protect_inputs([at("new"), at("data/../new")], [at("data")]).is_err());
}

#[test]
fn only_a_file_with_something_in_it_is_protected() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(protect_existing(file.path()).is_ok());
    fs::write(&file, "x").unwrap();
    assert!(protect_existing(file.path()).unwrap_err().to_string().contains("--force"));
}

#[test]
fn a_failure_in_any_part_replaces_none() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new, last] = ["a", "b", "c"].map(|name| folder.path().join(name));
    fs::write(&old, "old").unwrap();
    let staged = || {
        let mut replacement = Replacement::default();
        replacement.stage_bytes(&old, "new").unwrap();
        replacement.stage_bytes(&new, "new").unwrap();
        replacement
    };

    let full = |file: &mut io::BufWriter<File>| {
        file.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into()))
    };
    assert_eq!(staged().stage(&last, full).unwrap_err().path, last);
    assert_eq!(names(folder.path()), ["a"]);

    let mut blocked = staged();
    blocked.stage_bytes(&last, "new").unwrap();
    fs::create_dir(&last).unwrap();
    assert!(blocked.commit().is_err());
    assert_eq!(names(folder.path()), ["a", "c"]);
    assert_eq!(fs::read_to_string(&old).unwrap(), "old");

    staged().commit().unwrap();
    assert_eq!(names(folder.path()), ["a", "b", "c"]);
    assert_eq!(fs::read_to_string(&old).unwrap(), "new");
}

#[cfg(unix)]
#[test]
fn a_replaced_file_stays_private_and_linked() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&file, &link).unwrap();
    safekeep::write(&link, "new").unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read_to_string(&file).unwrap(), "new");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_log_that_is_cut_anywhere_keeps_its_whole_lines_and_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let second = serde_json::json!({"text": "é\n\u{1}", "values": [-1.5e-7, true, null]});
    let whole = format!("{{}}\n{second}");
    for cut in 3..whole.len() {
        for zeros in [0, 9] {
            fs::write(&path, [&whole.as_bytes()[..cut], &vec![0; zeros]].concat()).unwrap();
            Log::open(&path).unwrap().append(&second).unwrap();
            let entries: Vec<serde_json::Value> = read_log(&path).unwrap();
            assert_eq!(entries, [serde_json::json!({}), second.clone()], "{cut}");
        }
    }
    fs::write(&path, "{}\nprose").unwrap();
    assert!(read_log::<serde_json::Value>(&path).unwrap_err().to_string().contains("line 2"));
}

#[test]
fn a_journal_is_locked_and_belongs_to_whoever_saved_a_result() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out");
    let open = |name| Journal::<u8>::beside(&out, Identity::named(name));
    drop(open("mistyped").unwrap());
    let mut journal = open("a").unwrap();
    assert!(matches!(open("a").unwrap_err().cause, Cause::Busy));
    journal.add("key".into(), 1).unwrap();
    drop(journal);
    assert!(open("b").unwrap_err().to_string().contains("its name is a, not b"));
    open("a").unwrap().remove().unwrap();
    assert!(names(folder.path()).is_empty());

    fs::write(folder.path().join("out.partial"), "{\"version\": 3}\n").unwrap();
    assert!(open("a").unwrap_err().to_string().contains("newer release"));
}

#[test]
fn a_folder_has_one_run_at_a_time_and_loses_old_drafts() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(".draftAb12"), "half").unwrap();
    let lock = Lock::folder(folder.path()).unwrap();
    assert_eq!(names(folder.path()), [".lock"]);
    assert!(Lock::folder(folder.path()).is_err());
    drop(lock);
    assert!(Lock::folder(folder.path()).is_ok());
}

#[test]
fn any_damage_to_a_cache_entry_reads_as_absent() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a/entry");
    cache::write(&path, b"features").unwrap();
    assert_eq!(cache::read(&path).unwrap(), b"features");
    let stored = fs::read(&path).unwrap();
    for index in 0..stored.len() {
        let mut flipped = stored.clone();
        flipped[index] ^= 1;
        for damaged in [&flipped, &stored[..index], &vec![0; index]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(cache::read(&path), None);
        }
    }
}

#[test]
fn trimming_takes_what_was_used_longest_ago_and_only_what_is_ours() {
    let folder = tempfile::tempdir().unwrap();
    let days = [
        ("weights/oldest", 9),
        ("weights/read", 8),
        ("indexes/old", 5),
        ("weights/new", 0),
        ("mine/notes", 99),
    ];
    for (name, days) in days {
        let path = folder.path().join(name);
        cache::write(&path, &[0; 96]).unwrap();
        set_modified(&path, SystemTime::now() - Duration::from_secs(days * 24 * 3600));
    }
    cache::read(&folder.path().join("weights/read")).unwrap();
    let left = || days.map(|(name, _)| folder.path().join(name).exists());
    cache::trim(folder.path(), 300);
    assert_eq!(left(), [false, true, true, true, true]);
    cache::trim(folder.path(), 0);
    assert_eq!(left(), [false, true, false, true, true]);
}

#[cfg(unix)]
#[test]
fn a_large_file_is_known_by_content_though_its_size_and_date_are_kept() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for fill in [1, 2, 1] {
        let contents = vec![fill; 3 << 20];
        fs::write(&file, &contents).unwrap();
        set_modified(file.path(), SystemTime::UNIX_EPOCH);
        for _ in 0..2 {
            assert_eq!(Digest::of_file(file.path()).unwrap(), Digest::of(&contents));
        }
    }
}

//! Gives pictures and videos paths that are relative to the file being written.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::{Error, Picture, Sample, paths};

#[derive(Debug)]
pub(super) struct Media {
    /// The dataset's folder, as the user spelled it.
    folder: PathBuf,
    /// The same with links resolved, which is where `..` leads up from.
    real_folder: PathBuf,
    /// The name of the folder for embedded pictures.
    pictures: String,
}

/// A sample's files, as the dataset will name them.
pub(super) struct Files {
    pub(super) images: Vec<String>,
    pub(super) video: Option<String>,
}

impl Media {
    pub(super) fn beside(dataset: &Path) -> Result<Self, Error> {
        let folder = Path::new(".").join(paths::folder(dataset));
        Ok(Self {
            real_folder: folder.canonicalize().map_err(Error::io(dataset))?,
            folder: absolute(&folder)?,
            pictures: format!("{}-images", paths::stem(dataset)),
        })
    }

    pub(super) fn files_of(&self, sample: &Sample) -> Result<Files, Error> {
        let images = sample.images.iter().map(|picture| match picture {
            Picture::File(path) => self.relative(path),
            Picture::Embedded(bytes) => self.save(bytes),
        });
        Ok(Files {
            images: images.collect::<Result<_, _>>()?,
            video: sample.video.as_deref().map(|path| self.relative(path)).transpose()?,
        })
    }

    fn relative(&self, path: &Path) -> Result<String, Error> {
        let target = absolute(path)?;
        // Paths that share only the root are not going to be moved together.
        let mut shared = self.real_folder.ancestors().filter(|folder| folder.parent().is_some());
        let relative = target.strip_prefix(&self.folder).map(Path::to_owned).ok().or_else(|| {
            let mut up = PathBuf::new();
            shared.find_map(|folder| {
                let relative = target.strip_prefix(folder).ok().map(|down| up.join(down));
                up.push("..");
                relative
            })
        });
        let text = relative.unwrap_or(target).into_os_string().into_string();
        let text = text.map_err(|_| Error::file(path, "the path is not UTF-8"))?;
        Ok(text.replace(std::path::MAIN_SEPARATOR, "/"))
    }

    /// Names the file by its content, so a picture that many samples share is saved once.
    fn save(&self, bytes: &[u8]) -> Result<String, Error> {
        let extension = image::guess_format(bytes).map_or("bin", |kind| kind.extensions_str()[0]);
        let name = format!("{}/{}.{extension}", self.pictures, &blake3::hash(bytes).to_hex()[..24]);
        let path = self.folder.join(&name);
        if !fs::read(&path).is_ok_and(|saved| saved == bytes) {
            safekeep::write(&path, bytes)?;
        }
        Ok(name)
    }
}

/// The path from the root, without `..`. Links are followed only where a `..` leaves one.
fn absolute(path: &Path) -> Result<PathBuf, Error> {
    let mut clean = PathBuf::new();
    for component in std::path::absolute(path).map_err(Error::io(path))?.components() {
        if component != Component::ParentDir {
            clean.push(component);
            continue;
        }
        if clean.is_symlink() {
            clean = clean.canonicalize().unwrap_or(clean);
        }
        clean.pop();
    }
    Ok(clean)
}

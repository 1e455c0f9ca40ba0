//! Clips that FFmpeg writes here. Each frame is a flat grey that tells its number.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use vlm_api::{Image, Video};

/// Writes 32×16 frames at 25 a second, in which frame n is grey 16 + 8 · (n mod 27).
fn write(folder: &TempDir, name: &str, frames: usize, arguments: &[&str]) -> PathBuf {
    let path = folder.path().join(name);
    let source = "color=s=32x16:r=25,format=yuv420p,geq=lum='16+8*mod(N,27)':cb=128:cr=128";
    ffmpeg(
        &[&["-f", "lavfi", "-i", source, "-frames:v", &frames.to_string()], arguments].concat(),
        &path,
    );
    path
}

fn ffmpeg(arguments: &[&str], out: &Path) {
    let status = Command::new("ffmpeg").args(["-v", "error"]).args(arguments).arg(out).status();
    assert!(status.expect("ffmpeg is installed").success());
}

fn numbers(video: &Video, indices: &[usize]) -> Vec<usize> {
    let number = |frame: Image| (f32::from(frame.rgb()[0]) * 219.0 / 255.0 / 8.0).round() as usize;
    video.frames(indices).map(|frame| number(frame.unwrap())).collect()
}

#[test]
fn the_frames_asked_for_are_the_frames_given_in_any_container() {
    let folder = tempfile::tempdir().unwrap();
    let indices = [0, 1, 26, 300, 301, 613, 999];
    for name in ["a.mp4", "a.mkv", "a.ts", "a.avi", "-i http:x.mov"] {
        let video = Video::open(write(&folder, name, 1000, &["-q:v", "1", "-crf", "5"])).unwrap();
        assert_eq!(
            (video.frame_count(), video.size(), video.seconds()),
            (1000, (32, 16), 40.0),
            "{name}"
        );
        assert_eq!(numbers(&video, &indices), indices.map(|index| index % 27), "{name}");

        let part = video.between(Some(20.0), Some(22.0)).unwrap();
        assert_eq!(
            (part.frame_count(), numbers(&part, &[0, 49])),
            (50, vec![500 % 27, 549 % 27]),
            "{name}"
        );
    }
}

#[test]
fn a_clip_of_one_frame_and_a_turned_one_open() {
    let folder = tempfile::tempdir().unwrap();
    let path = write(&folder, "one.mp4", 1, &[]);
    let one = Video::open(&path).unwrap();
    assert_eq!(numbers(&one, &one.evenly(8)), [0]);

    // The matrix of a track's header, from upright to a quarter turn.
    let mut bytes = fs::read(&path).unwrap();
    let matrix = bytes.windows(4).position(|name| name == b"tkhd").unwrap() + 44;
    for (entry, value) in [(0, 0), (1, 1 << 16), (3, -1 << 16), (4, 0)] {
        bytes[matrix + 4 * entry..][..4].copy_from_slice(&i32::to_be_bytes(value));
    }
    fs::write(&path, bytes).unwrap();
    let turned = Video::open(&path).unwrap();
    assert_eq!(
        (turned.size(), turned.frames(&[0]).next().unwrap().unwrap().height()),
        ((16, 32), 32)
    );
}

#[test]
fn a_folder_is_read_in_the_order_of_its_numbers() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder, "frame%d.png", 12, &[]);
    fs::write(folder.path().join("notes.txt"), "").unwrap();
    assert_eq!(numbers(&Video::open(folder.path()).unwrap(), &[1, 9, 11]), [1, 9, 11]);
}

#[test]
fn what_is_no_whole_video_is_named_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    for (name, flags) in [("late-index.mp4", "+write_colr"), ("early-index.mp4", "+faststart")] {
        let bytes = fs::read(write(&folder, name, 500, &["-g", "1", "-movflags", flags])).unwrap();
        fs::write(file(name), &bytes[..bytes.len() * 2 / 3]).unwrap();
    }
    ffmpeg(&["-f", "lavfi", "-i", "sine=d=1"], &file("sound.m4a"));
    fs::write(file("empty.mp4"), "").unwrap();
    fs::write(file("list.mp4"), "ffconcat version 1.0\nfile whole.mp4\n").unwrap();
    fs::create_dir(file("nothing")).unwrap();
    let whole = Video::open(write(&folder, "whole.mp4", 25, &[])).unwrap();

    for (name, cause) in [
        ("late-index.mp4", "cut off"),
        ("early-index.mp4", "of its 500 frames"),
        ("sound.m4a", "only sound"),
        ("empty.mp4", "not a video"),
        ("list.mp4", "not a video"),
        ("nothing", "no pictures"),
        ("absent.mp4", "No such file"),
    ] {
        let message = Video::open(file(name)).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(cause), "{message}");
    }
    assert!(whole.between(Some(3.0), None).unwrap_err().to_string().contains("it is 1.0 s long"));
}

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

fn number(frame: Image) -> usize {
    (f32::from(frame.rgb()[0]) * 219.0 / 255.0 / 8.0).round() as usize
}

fn numbers(video: &Video, indices: &[usize]) -> Vec<usize> {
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
        let played = Vec::from_iter(part.every(7).map(|frame| number(frame.unwrap())));
        assert_eq!(played, Vec::from_iter((500..550).step_by(7).map(|index| index % 27)), "{name}");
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

#[test]
fn a_recording_that_starts_between_key_frames_gives_the_frames_that_decode() {
    let folder = tempfile::tempdir().unwrap();
    for (name, codec) in [("h264.ts", "libx264"), ("mpeg2.ts", "mpeg2video")] {
        let flags = ["-c:v", codec, "-g", "25", "-sc_threshold", "0", "-bf", "0", "-q:v", "1"];
        let whole = write(&folder, name, 100, &flags);
        let cut = folder.path().join(format!("cut-{name}"));
        ffmpeg(&["-i", whole.to_str().unwrap(), "-ss", "0.4", "-c", "copy", "-copyinkf"], &cut);
        let video = Video::open(cut).unwrap();
        assert_eq!(video.frame_count(), 75, "{name}");
        assert_eq!(numbers(&video, &[0, 1, 74]), [25, 26, 99 % 27], "{name}");
    }
}

#[test]
fn references_that_are_never_shown_are_not_frames() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let flags = ["-c:v", "libvpx", "-b:v", "200k", "-auto-alt-ref", "1", "-lag-in-frames", "16"];
    let pass = |number| {
        [&flags[..], &["-y", "-passlogfile", log.to_str().unwrap(), "-pass", number]].concat()
    };
    write(&folder, "a.webm", 100, &pass("1"));
    let video = Video::open(write(&folder, "a.webm", 100, &pass("2"))).unwrap();
    let all: Vec<usize> = (0..100).collect();
    assert_eq!(video.frame_count(), 100);
    assert_eq!(numbers(&video, &all), Vec::from_iter(all.iter().map(|index| index % 27)));
}

#[test]
fn frames_at_a_varying_rate_are_chosen_and_labelled_by_their_time() {
    let folder = tempfile::tempdir().unwrap();
    // Every frame for two seconds, and then one a second.
    let thinned = ["-vf", r"select='lt(n,50)+not(mod(n,25))'", "-fps_mode", "vfr", "-crf", "5"];
    for name in ["a.mp4", "a.mkv", "a.ts"] {
        let video = Video::open(write(&folder, name, 60, &thinned)).unwrap();
        assert!((video.seconds() - 11.0).abs() < 0.1, "{name}: {}", video.seconds());
        let indices = video.evenly(5);
        let times = Vec::from_iter(indices.iter().map(|&index| video.time_of(index)));
        for ((time, number), expected) in
            times.iter().zip(numbers(&video, &indices)).zip([1.08, 3.0, 5.0, 7.0, 9.0])
        {
            assert!((time - expected).abs() < 0.05, "{name}: {times:?}");
            assert_eq!(number, (time * 25.0).round() as usize % 27, "{name} at {time}");
        }
        assert_eq!(numbers(&video, &[80, 81, 100]), [75 % 27, 75 % 27, 100 % 27], "{name}");
    }
}

#[test]
fn frames_have_the_shape_and_colour_that_a_player_shows() {
    let folder = tempfile::tempdir().unwrap();
    let wide = Video::open(write(&folder, "wide.mp4", 2, &["-vf", "setsar=3/2"])).unwrap();
    assert_eq!((wide.size(), wide.frames(&[1]).next().unwrap().unwrap().width()), ((48, 16), 48));

    for transfer in ["arib-std-b67", "smpte2084"] {
        let path = folder.path().join(format!("{transfer}.mov"));
        let source = format!(
            "color=0xDC1414:s=64x64:d=0.2,format=gbrp,\
            zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le"
        );
        let tags =
            ["-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"];
        ffmpeg(&[&["-f", "lavfi", "-i", &source], &tags[..]].concat(), &path);
        let frame = Video::open(path).unwrap().frames(&[0]).next().unwrap().unwrap();
        let is_near =
            frame.rgb().iter().zip([220, 20, 20]).all(|(got, red)| got.abs_diff(red) < 12);
        assert!(is_near, "{transfer}: {:?}", &frame.rgb()[..3]);
    }
}

#[test]
fn a_frame_in_a_format_that_is_not_read_is_named() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder, "frame%d.png", 3, &[]);
    fs::write(folder.path().join("frame4.HEIC"), "").unwrap();
    let message = Video::open(folder.path()).unwrap_err().to_string();
    assert!(message.contains("frame4.HEIC") && message.contains("save it as JPEG"), "{message}");
}

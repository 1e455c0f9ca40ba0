//! The file of lines and zones.

use road_scene::watch::Zones;

use crate::*;

#[test]
fn zones_scale_to_the_frame_and_are_read_as_windows_saves_them() {
    let text = "\u{feff}size = [1, 1]\r\n\r\n[[lines]]\r\nname = 'gate'\r\nfrom = [0.5, 0]\r\nto = [0.5, 1]\r\nclasses = ['Car']\r\n";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut options = WatchOptions::default();
    options.zones = Zones::read(&file).unwrap();
    let (events, _) = run(&Watcher::new(&ByColour::default(), options), &busy().clip(10.0).into());
    assert_events(&events, &[(5.0, "car 2 crosses “gate”, going right")]);
}

#[test]
fn a_mistake_is_named() {
    let frame = Stage::default().clip(0.1).into();
    for (old, new, words) in [
        ("light = 'main'", "light = 'other'", "“other”, which is not among"),
        ("direction = [1, 0], light", "light", "needs the `direction`"),
        ("direction = [1, 0], light", "direction = [0, 1], light", "does not cross"),
        ("to = [160, 140]", "to = [160, 60]", "starts where it ends"),
        ("to = [160, 140]", "to = [160, nan]", "no pixel"),
        ("to = [160, 140]", "too = [160, 140]", "line 2"),
        (
            "from = [160, 60], to = [160, 140]",
            "from = [0.5, 0.2], to = [0.5, 0.9]",
            "size = [1, 1]",
        ),
        (
            "from = [160, 60], to = [160, 140]",
            "from = [900, 60], to = [900, 140]",
            "outside the frame of 320×240",
        ),
        (", [280, 230], [40, 230]", "", "three points"),
        ("'box junction'", "'main'", "a name of its own"),
        ("'box junction'", "'bay', classes = ['lorry']", "“lorry” is not among"),
        ("[296, 8, 308, 38]", "[296, 8, 12, 30]", "left, top, right and bottom"),
    ] {
        let mut options = WatchOptions::default();
        let message = JUNCTION.replace(old, new).parse().map_or_else(
            |error: road_scene::watch::ZonesError| error.to_string(),
            |zones| {
                options.zones = zones;
                Watcher::new(&ByColour::default(), options)
                    .watch(&frame, &mut |_| Ok(()))
                    .unwrap_err()
                    .to_string()
            },
        );
        assert!(message.contains(words), "{words} is not in: {message}");
    }
}

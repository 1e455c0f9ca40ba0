//! Uses the crates as another project does, outside the workspace: from git, and from `cargo package`.

use std::path::Path;

use anyhow::Context;
use xshell::{Shell, cmd};

const LIBRARIES: [&str; 7] =
    ["adcot-loss", "caf-attention", "datasets", "kg-rag", "roadvqa", "vlm-core", "vqa-metrics"];
/// A package lacks the workspace's profiles, so an optimised build of it would share nothing with any other.
const FAST_KERNELS: &str = "profile.dev.package.tensor-backend.opt-level=3";
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn check(shell: &Shell, without_smolvlm: bool) -> anyhow::Result<()> {
    let (root, scratch) = (shell.current_dir(), shell.create_temp_dir()?);
    let (url, packages) = (format!("file://{}", root.display()), scratch.path().join("packages"));
    let patches = unpack_packages(shell, &packages)?;
    let _inside = shell.push_dir(scratch.path());
    // Shared with the workspace, so that the installs find their dependencies built.
    let _target = shell.push_env("CARGO_TARGET_DIR", root.join("target"));
    let _quick = shell.push_env("CARGO_PROFILE_DEV_DEBUG", "false");
    shell.copy_file(root.join("examples/assets/road.png"), "junction.jpg")?;
    if without_smolvlm {
        // A folder comes before the hub's model of the same name.
        let tiny = root.join("crates/vlm-core/tests/fixtures/tiny-smolvlm");
        shell.create_dir("HuggingFaceTB")?;
        cmd!(shell, "cp --recursive {tiny} HuggingFaceTB/SmolVLM-500M-Instruct").run()?;
    }

    for name in LIBRARIES {
        let readme = shell.read_file(root.join("crates").join(name).join("README.md"))?;
        let (manifest, program) = (block(&readme, "toml")?, block(&readme, "rust")?);
        let sources = [
            manifest.replace("URL", &url),
            manifest.replace(r#"git = "URL""#, &format!("version = {VERSION:?}")) + &patches,
        ];
        for source in sources {
            shell.write_file(
                "user/Cargo.toml",
                format!("[package]\nname = \"user\"\nedition = \"2024\"\n[workspace]\n{source}"),
            )?;
            shell.write_file("user/src/main.rs", program)?;
            shell.remove_path("user/Cargo.lock")?;
            cmd!(shell, "cargo run --quiet --manifest-path user/Cargo.toml").run()?;
        }
    }

    shell.write_file("patches.toml", patches)?;
    let (assets, from_package) =
        (root.join("examples/assets"), packages.join(format!("roadvqa-{VERSION}")));
    let installs = [
        cmd!(shell, "cargo install --quiet --force --root installed --locked --git {url} roadvqa"),
        cmd!(
            shell,
            "cargo install --quiet --force --root installed --debug --config {FAST_KERNELS} --config patches.toml --path {from_package}"
        ),
    ];
    // Cargo takes the workspace's builds and those of its git copy for each other, whatever has changed.
    let forget = cmd!(shell, "cargo clean --release --workspace --manifest-path {root}/Cargo.toml");
    forget.run()?;
    for install in installs {
        install.run().and(forget.run())?;
        cmd!(shell, "installed/bin/roadvqa ask --image {assets}/road.png --docs {assets}/rules 'May I overtake here?'").run()?;
    }
    Ok(())
}

/// Gives the manifest's section that puts the packages in the registry's place.
fn unpack_packages(shell: &Shell, folder: &Path) -> anyhow::Result<String> {
    cmd!(shell, "cargo package --quiet --locked --workspace --no-verify --exclude-lockfile")
        .run()?;
    shell.create_dir(folder)?;
    let mut patches = String::from("[patch.crates-io]\n");
    for file in shell.read_dir("target/package")? {
        if let Some(name) = file
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(&format!("-{VERSION}.crate")))
        {
            cmd!(shell, "tar --extract --file {file} --directory {folder}").quiet().run()?;
            patches +=
                &format!("{name} = {{ path = {:?} }}\n", folder.join(format!("{name}-{VERSION}")));
        }
    }
    Ok(patches)
}

/// The first block of code in this language.
fn block<'a>(readme: &'a str, language: &str) -> anyhow::Result<&'a str> {
    readme
        .split("```")
        .find_map(|block| block.strip_prefix(language)?.split_once('\n'))
        .map(|(_, code)| code)
        .context("a README lacks its example")
}

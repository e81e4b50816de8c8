//! The manual is true: the cookbook's commands print what it shows, and every link leads somewhere.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::support::*;

/// Printed after each command, followed by its exit status.
const END_MARK: &str = "--- ended with ";

struct ShownCommand {
    text: String,
    output: String,
}

fn events(page: &str) -> Vec<Event<'_>> {
    Parser::new_ext(page, Options::ENABLE_TABLES).collect()
}

/// In a `console` block, a command starts with `$ ` and is followed by its standard output.
fn shown_commands(page: &str) -> Vec<ShownCommand> {
    let mut commands: Vec<ShownCommand> = Vec::new();
    for pair in events(page).windows(2) {
        let [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(kind))), Event::Text(block)] = pair
        else {
            continue;
        };
        if &**kind != "console" {
            continue;
        }
        for line in block.split_inclusive('\n') {
            if let Some(text) = line.strip_prefix("$ ") {
                commands.push(ShownCommand { text: text.into(), output: String::new() });
                continue;
            }
            let last = commands.last_mut().unwrap();
            if last.text.ends_with("\\\n") {
                last.text += line;
            } else {
                last.output += line;
            }
        }
    }
    commands
}

#[test]
fn the_cookbooks_commands_print_what_it_shows() {
    let commands = shown_commands(&fs::read_to_string(repository("docs/cookbook.md")).unwrap());
    assert!(commands.len() > 20);
    let mut script = String::from("set -o pipefail\ntrap 'kill $(jobs -p) 2>/dev/null' EXIT\n");
    for command in &commands {
        script += &format!("{}echo \"{END_MARK}$?\"\n", command.text);
    }
    script += "exit 0\n";

    let files = Files::new();
    copy_folder(&repository("examples/shop"), Path::new(&files.path("examples/shop")));
    let path = path_with_shardmill();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"cd "$1" && exec shardmill sandbox -- bash "$2""#, "sh"]);
    shell.args([files.path(""), files.write("recipes.sh", script)]);
    let outcome = Running::spawn(shell.env("PATH", path).env_remove("SHARDMILL_LOG")).wait();

    let Outcome { stdout, stderr, .. } = outcome.succeeded();
    let mut rest = stdout.as_str();
    for ShownCommand { text, output } in &commands {
        let (printed, after) = rest.split_once(END_MARK).unwrap();
        let (status, after) = after.split_once('\n').unwrap();
        assert_eq!(printed, output, "{text}{stderr}");
        assert_eq!(status != "0", output.starts_with("error"), "{text}{stderr}");
        rest = after;
    }
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in files_in(from).iter().filter(|it| it.is_file()) {
        fs::copy(file, to.join(file.file_name().unwrap())).unwrap();
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The anchors that GitHub makes of a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    let mut heading = String::new();
    for event in events(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text,
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = heading.to_lowercase().replace(' ', "-");
                anchor.retain(|it| it.is_alphanumeric() || it == '-' || it == '_');
                anchors.push(anchor);
            }
            _ => {}
        }
    }
    anchors
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
    if anchor.is_empty() {
        return target.exists();
    }
    fs::read_to_string(target).is_ok_and(|text| anchors(&text).contains(&anchor.into()))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut pages = files_in(&repository("docs"));
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    pages.extend(["README.md", "examples/README.md"].map(repository));
    let mut broken = Vec::new();
    for page in &pages {
        for event in events(&fs::read_to_string(page).unwrap()) {
            if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
                && !dest_url.starts_with("https://")
                && !leads_somewhere(page, &dest_url)
            {
                broken.push(format!("{}: {dest_url}", page.file_name().unwrap().display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

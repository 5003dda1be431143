//! The links between the manual's pages.

use std::fs;
use std::path::Path;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use schedmon_tests::checkout;

#[derive(Default)]
struct Page {
    links: Vec<String>,
    anchors: Vec<String>,
}

fn read(path: &Path) -> Page {
    let (mut page, mut heading) = (Page::default(), String::new());
    for event in Parser::new_ext(&fs::read_to_string(path).unwrap(), Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                page.links.push(dest_url.into_string());
            }
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&heading)),
            _ => {}
        }
    }
    page
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let is_dropped = |letter: char| !(letter.is_alphanumeric() || "-_ ".contains(letter));
    heading.to_lowercase().replace(is_dropped, "").replace(' ', "-")
}

#[test]
fn each_link_leads_to_a_file_and_a_heading_that_exist() {
    let folders = ["", "docs", "docs/reference"].map(|it| fs::read_dir(checkout().join(it)));
    let files = folders.into_iter().flat_map(Result::unwrap).map(|entry| entry.unwrap().path());
    let (mut followed, mut broken) = (0, Vec::new());
    for source in files.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        for link in read(&source).links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { source.clone() } else { source.with_file_name(file) };
            let has_heading = || read(&target).anchors.iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", source.display()));
            }
            followed += 1;
        }
    }
    assert!(followed > 50, "only {followed} links were found");
    assert!(broken.is_empty(), "{broken:#?}");
}

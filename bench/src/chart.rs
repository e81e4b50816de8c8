//! The times, as a bar chart with a panel for each job.

use crate::{contenders::Contender, report::MedianRun};

const PANEL_WIDTH: usize = 125;
const LONGEST_BAR: f64 = 80.0;
const LABEL_WIDTH: usize = 140;
const ROW_HEIGHT: usize = 22;
const TITLE_HEIGHT: usize = 28;

pub fn svg(timings: &[MedianRun]) -> String {
    use Contender::{Aggregate, Js, JsDirect, MapReduce};
    // These run every job.
    let is_shown = |contender| matches!(contender, MapReduce | Aggregate | Js | JsDirect);
    let bars: Vec<_> = timings.iter().filter(|bar| is_shown(bar.contender)).collect();
    let panels: Vec<_> = bars.chunk_by(|a, b| a.job == b.job).collect();
    let slowest = bars.iter().map(|bar| bar.figures.seconds).fold(0.0, f64::max);

    let width = LABEL_WIDTH + panels.len() * PANEL_WIDTH;
    let height = TITLE_HEIGHT + panels.first().map_or(0, |panel| panel.len()) * ROW_HEIGHT + 4;
    let size = format!(r#"width="{width}" height="{height}""#);
    let font = r#"font-family="sans-serif" font-size="13""#;
    let mut elements = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>"#),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
    ];
    for (column, panel) in panels.iter().enumerate() {
        let left = LABEL_WIDTH + column * PANEL_WIDTH;
        let job = panel[0].job;
        elements.push(format!(r#"<text x="{left}" y="18" font-weight="bold">{job}</text>"#));
        for (row, MedianRun { contender, figures, .. }) in panel.iter().enumerate() {
            let top = TITLE_HEIGHT + row * ROW_HEIGHT;
            if column == 0 {
                elements.push(label(8, top, contender.title()));
            }
            let length = (figures.seconds / slowest * LONGEST_BAR).ceil() as usize;
            let colour = if contender.is_shardmill() { "#1a7f64" } else { "#9aa0a6" };
            elements.push(format!(
                r#"<rect x="{left}" y="{top}" width="{length}" height="16" fill="{colour}"/>"#
            ));
            elements.push(label(left + length + 4, top, &format!("{:.1} s", figures.seconds)));
        }
    }
    elements.push("</svg>\n".into());
    elements.join("\n")
}

/// Text beside the bar that begins at `top`.
fn label(left: usize, top: usize, text: &str) -> String {
    format!(r#"<text x="{left}" y="{}">{text}</text>"#, top + 13)
}

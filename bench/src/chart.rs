//! The times, as a bar chart with a panel for each job.

use crate::{contenders::Contender, report::Row};

const PANEL_WIDTH: usize = 170;
const LONGEST_BAR: f64 = 120.0;
const LABEL_WIDTH: usize = 140;
const ROW_HEIGHT: usize = 22;

pub fn svg(rows: &[Row]) -> String {
    let is_shown = |row: &&Row| !matches!(row.contender, Contender::Floor | Contender::FloorDirect);
    let rows: Vec<_> = rows.iter().filter(is_shown).collect();
    let panels: Vec<_> = rows.chunk_by(|a, b| a.job == b.job).collect();
    let slowest = rows.iter().map(|row| row.figures.seconds).fold(0.0, f64::max);
    let mut shapes = Vec::new();
    for (column, panel) in panels.iter().enumerate() {
        let x = LABEL_WIDTH + column * PANEL_WIDTH;
        shapes.push(format!(r#"<text x="{x}" y="18" font-weight="bold">{}</text>"#, panel[0].job));
        for (line, Row { contender, figures, .. }) in panel.iter().enumerate() {
            let (top, seconds) = (28 + line * ROW_HEIGHT, figures.seconds);
            let (baseline, width) = (top + 13, (seconds / slowest * LONGEST_BAR).ceil() as usize);
            let colour = if contender.is_shardmill() { "#1a7f64" } else { "#9aa0a6" };
            if column == 0 {
                shapes.push(format!(r#"<text x="8" y="{baseline}">{}</text>"#, contender.title()));
            }
            shapes.push(format!(
                r#"<rect x="{x}" y="{top}" width="{width}" height="16" fill="{colour}"/>"#
            ));
            shapes.push(format!(
                r#"<text x="{}" y="{baseline}">{seconds:.1} s</text>"#,
                x + width + 4
            ));
        }
    }
    let width = LABEL_WIDTH + panels.len() * PANEL_WIDTH;
    let height = 32 + panels.first().map_or(0, |panel| panel.len()) * ROW_HEIGHT;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
{}
</svg>
"#,
        shapes.join("\n")
    )
}

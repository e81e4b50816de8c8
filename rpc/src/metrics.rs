//! The answer to one request for `/metrics`.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use prometheus::{
    TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

/// Every name gets the prefix `shardmill_`. One that ends in `_total` is a counter, and any other a
/// gauge.
#[derive(Default)]
pub struct Metrics(Vec<MetricFamily>);

impl Metrics {
    pub fn add(&mut self, name: &str, help: &str, value: u64) {
        self.add_labelled(name, [], help, [([], value as f64)]);
    }

    /// A count for each value of one label.
    pub fn add_by(
        &mut self,
        name: &str,
        label: &str,
        help: &str,
        counts: impl IntoIterator<Item = (String, u64)>,
    ) {
        let samples = counts.into_iter().map(|(word, count)| ([word], count as f64));
        self.add_labelled(name, [label], help, samples);
    }

    /// A metric with no samples is left out.
    pub fn add_labelled<const LABELS: usize>(
        &mut self,
        name: &str,
        labels: [&str; LABELS],
        help: &str,
        samples: impl IntoIterator<Item = ([String; LABELS], f64)>,
    ) {
        let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        let mut family = MetricFamily::default();
        family.set_name(format!("shardmill_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        for (words, value) in samples {
            let mut sample = sample(kind, value);
            sample.set_label(labels.into_iter().zip(words).map(label_pair).collect());
            family.mut_metric().push(sample);
        }
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }
}

fn sample(kind: MetricType, value: f64) -> Metric {
    let mut sample = Metric::default();
    if kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value);
        sample.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        sample.set_gauge(gauge);
    }
    sample
}

fn label_pair((name, value): (&str, String)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value);
    pair
}

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        let content_type = format!("{}; charset=utf-8", prometheus::TEXT_FORMAT);
        match TextEncoder.encode_to_string(&self.0) {
            Ok(text) => ([(header::CONTENT_TYPE, content_type)], text).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }
}

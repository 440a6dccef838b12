//! Samples, and their medians as a table and as JSON.

use std::time::Instant;

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub measure: String,
    pub contender: String,
    pub median: f64,
    pub samples: Vec<f64>,
}

#[derive(Default)]
pub struct Report(Vec<Figure>);

/// The sample below which this share of them lies.
pub fn percentile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() as f64 * share).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

pub fn milliseconds(from: Instant, to: Instant) -> f64 {
    to.duration_since(from).as_secs_f64() * 1000.0
}

pub fn readable(number: f64) -> String {
    if number >= 100.0 { format!("{number:.0}") } else { format!("{number:.2}") }
}

impl Report {
    pub fn add(&mut self, measure: &str, contender: &str, sample: f64) {
        eprintln!("{measure}, {contender}: {}", readable(sample));
        let known = self
            .0
            .iter()
            .position(|figure| figure.measure == measure && figure.contender == contender);
        let place = known.unwrap_or_else(|| {
            let last_of_measure = self.0.iter().rposition(|figure| figure.measure == measure);
            let place = last_of_measure.map_or(self.0.len(), |last| last + 1);
            let (measure, contender) = (measure.to_owned(), contender.to_owned());
            self.0
                .insert(place, Figure { measure, contender, median: sample, samples: Vec::new() });
            place
        });
        let figure = &mut self.0[place];
        figure.samples.push(sample);
        figure.median = percentile(&figure.samples, 0.5);
    }

    pub fn figures(&self) -> &[Figure] {
        &self.0
    }

    pub fn figure(&self, measure: &str, contender: &str) -> Option<&Figure> {
        self.0.iter().find(|figure| figure.measure == measure && figure.contender == contender)
    }

    pub fn table(&self) -> String {
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN).set_header([
            "measure",
            "contender",
            "median",
            "least",
            "most",
        ]);
        for Figure { measure, contender, median, samples } in &self.0 {
            let [median, least, most] =
                [*median, percentile(samples, 0.0), percentile(samples, 1.0)].map(readable);
            table.add_row([measure, contender, &median, &least, &most]);
        }
        table.to_string()
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string(&self.0)?)
    }
}

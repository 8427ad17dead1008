//! Reads the Prometheus text format.

use std::collections::BTreeMap;

pub type Label<'a> = (&'a str, &'a str);
/// A metric's name, with `_` for `:` as some exporters write it, and a label that it must have.
pub type Selector = (&'static str, Option<Label<'static>>);

/// Series that differ only in these are shards of one engine, which hold the same requests.
const SHARD_LABELS: [&str; 3] = ["tp_rank", "pp_rank", "moe_ep_rank"];

/// Picks a part of a page, as the `#gpu=0,1&pod=a` at the end of its URL asks.
#[derive(Default)]
pub struct Filter(Vec<(String, Vec<String>)>);

impl Filter {
    pub fn of(url: &url::Url) -> Self {
        let pairs = url::form_urlencoded::parse(url.fragment().unwrap_or_default().as_bytes());
        let values = |list: &str| list.split(',').map(|value| value.trim().into()).collect();
        Self(pairs.map(|(name, list)| (name.into_owned(), values(&list))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn allows(&self, labels: &[Label]) -> bool {
        self.0.iter().all(|(wanted, values)| {
            labels.iter().any(|(name, value)| name == wanted && values.iter().any(|it| it == value))
        })
    }
}

pub struct Series<'a> {
    pub labels: Vec<Label<'a>>,
    pub value: f64,
}

impl<'a> Series<'a> {
    pub fn label(&self, wanted: &str) -> Option<&'a str> {
        self.labels.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value)
    }
}

pub struct Page<'a> {
    /// By name, each series' unparsed labels and its value. Few of them are ever asked for.
    lines: BTreeMap<String, Vec<(&'a str, f64)>>,
    filter: &'a Filter,
}

impl<'a> Page<'a> {
    pub fn parse(text: &'a str, filter: &'a Filter) -> Self {
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for (name, labels, value) in text.lines().filter_map(parse_line) {
            lines.entry(name.replace(':', "_")).or_default().push((labels, value));
        }
        Self { lines, filter }
    }

    pub fn series(&self, &(name, required): &Selector) -> impl Iterator<Item = Series<'a>> {
        let lines = self.lines.get(name).into_iter().flatten();
        let all = lines.map(|&(text, value)| Series { labels: labels(text), value });
        all.filter(move |series| {
            self.filter.allows(&series.labels)
                && required.is_none_or(|label| series.labels.contains(&label))
        })
    }

    pub fn has(&self, name: &'static str) -> bool {
        self.series(&(name, None)).next().is_some()
    }
}

/// An engine's shards repeat its value or stay at zero, so the highest stands for it.
pub fn by_engine<'a>(series: impl Iterator<Item = Series<'a>>) -> BTreeMap<Vec<Label<'a>>, f64> {
    let mut engines = BTreeMap::new();
    for Series { mut labels, value } in series {
        labels.retain(|(name, _)| !SHARD_LABELS.contains(name));
        labels.sort_unstable();
        let highest = engines.entry(labels).or_insert(value);
        *highest = value.max(*highest);
    }
    engines
}

/// Reads `name{labels} value [timestamp]`. Buckets are most of a page, and none is used.
fn parse_line(line: &str) -> Option<(&str, &str, f64)> {
    let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
    if name.starts_with('#') || name.ends_with("_bucket") {
        return None;
    }
    let (labels, after_labels) = rest.rsplit_once('}').unwrap_or(("", rest));
    let value: f64 = after_labels.split_whitespace().next()?.parse().ok()?;
    value.is_finite().then_some((name, labels, value))
}

/// Reads `name="value",...`, and leaves the escapes in the values.
fn labels(mut text: &str) -> Vec<Label<'_>> {
    let mut labels = Vec::new();
    while let Some((name, rest)) = text.split_once("=\"") {
        let mut is_escaped = false;
        let end = rest.bytes().position(|byte| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_end
        });
        let Some(end) = end else { break };
        labels.push((name.trim_matches(['{', ',', ' ']), &rest[..end]));
        text = &rest[end + 1..];
    }
    labels
}

//! A grid: one profile, resolved once for each combination of some keys' values.

mod dimension;
mod fixed;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use common::plan::{Endpoint, Pacing, Plan, Setting, Variant};
use common::{ExposeSecret, SecretSource, Secrets, VariantId};

pub use self::dimension::Dimension;
use crate::document::Document;
use crate::error::Error;
use crate::keys::Profile;
use crate::loader::{self, Loaded};
use crate::overrides::set;
use crate::path::KeyPath;
use crate::quick::{Quick, quick};
use crate::resolve::check_price_overrides;

const MAX_VARIANTS: usize = 250;
/// Every worker is sent all the plans, and the journal stores them.
const MAX_PLANS_MB: usize = 64;

/// A profile, or the flags in place of one, before anything varies.
struct Base<'a> {
    path: Option<&'a Path>,
    text: String,
    flags: &'a Quick,
    overrides: &'a [String],
    drawn_seed: u64,
}

/// One variant, as it is resolved.
struct Draft {
    /// Which value it has of each dimension.
    places: Vec<usize>,
    loaded: Loaded,
    document: Document<'static>,
    /// The keys that each dimension has set.
    paths: Vec<Vec<(KeyPath, String)>>,
}

impl Base<'_> {
    fn load(&self, assignments: &[String]) -> Result<Loaded, Error> {
        let own = [self.overrides, assignments].concat();
        match self.path {
            Some(path) => {
                let all = [self.flags.overrides()?, own].concat();
                loader::parse_file(&self.text, path, &all, self.drawn_seed)
            }
            None => quick(self.flags, &own, self.drawn_seed),
        }
    }

    /// It is not checked, as it may lack what only the variants give.
    fn document(&self) -> Result<Document<'static>, Error> {
        let mut document = Document::parse(&self.text, "")?;
        for assignment in self.flags.overrides()?.iter().chain(self.overrides) {
            set(&mut document, assignment, None)?;
        }
        Ok(document)
    }

    fn draft(&self, dimensions: &[Dimension], places: Vec<usize>) -> Result<Draft, Error> {
        let chosen = || dimensions.iter().zip(places.iter().copied());
        let assignments: Vec<_> = chosen().flat_map(|(it, at)| it.assignments(at)).collect();
        let loaded =
            self.load(&assignments).map_err(|error| reword(&error, dimensions, &places))?;
        let (mut document, mut paths) = (self.document()?, Vec::new());
        for (dimension, place) in chosen() {
            let before = document.overridden.len();
            for assignment in dimension.assignments(place) {
                set(&mut document, &assignment, Some(&dimension.source()))?;
            }
            paths.push(document.overridden[before..].to_vec());
        }
        Ok(Draft { places, loaded, document, paths })
    }
}

/// Makes an error name the flag that the user gave, or else the variant that it is about.
fn reword(error: &Error, dimensions: &[Dimension], places: &[usize]) -> Error {
    let message = error.to_string();
    for dimension in dimensions {
        for (key, _) in &dimension.keys {
            if let Some(rest) = message.strip_prefix(&format!("--set {key}=")) {
                return Error::new(match dimension.flag {
                    "--vary" => format!("--vary {key}={rest}"),
                    flag => format!("{flag} {rest}"),
                });
            }
        }
    }
    let setting = |(it, &place): (&Dimension, &usize)| {
        it.settings(it.short_name(), it.may_hold_a_secret()).swap_remove(place)
    };
    let settings = dimensions.iter().zip(places).map(setting).collect();
    Error::new(format!("{message}\nThat is with {}.", Variant { settings, ..Variant::default() }))
}

/// Every choice of one value from each dimension. The last changes fastest.
fn combinations(dimensions: &[Dimension]) -> Result<Vec<Vec<usize>>, Error> {
    let count = dimensions.iter().fold(1_usize, |count, it| count.saturating_mul(it.value_count()));
    if count > MAX_VARIANTS {
        return Err(Error::new(format!(
            "the lengths and varied keys make {count} variants of the profile, and a grid has at \
             most {MAX_VARIANTS}"
        )));
    }
    Ok(dimensions.iter().fold(vec![Vec::new()], |earlier, dimension| {
        let extended = |start: &Vec<usize>| {
            Vec::from_iter((0..dimension.value_count()).map(|place| [start, &[place][..]].concat()))
        };
        earlier.iter().flat_map(extended).collect()
    }))
}

/// A length would silently replace a type's own text, and a trace's rows would replace the length.
fn check_lengths(base: &Document, first: &Plan, dimensions: &[Dimension]) -> Result<(), Error> {
    let is_recorded =
        matches!(first.load.shape.pacing, Pacing::Trace { .. }) || first.load.sessions.is_some();
    let requests = Profile::of(&base.root).request.tables();
    for dimension in dimensions {
        let (source, [of_prompts, of_replies]) = (dimension.source(), dimension.sets_lengths());
        if (of_prompts || of_replies) && is_recorded {
            return Err(Error::new(format!(
                "{source}: a trace or a recorded session has its own lengths"
            )));
        }
        let has_text = requests.iter().position(|it| it.prompt.is_set() || it.dataset.is_set());
        if let Some(place) = has_text.filter(|_| of_prompts) {
            return Err(Error::new(format!(
                "{source} needs generated prompts: give request {:?} `input_tokens` in place of \
                 its own text",
                first.requests[place].name
            )));
        }
    }
    Ok(())
}

fn check_keys_are_apart(first: &Draft, dimensions: &[Dimension]) -> Result<(), Error> {
    for (place, own) in first.paths.iter().enumerate() {
        // A key inside a table that an earlier dimension sets is only a refinement of it.
        let is_replaced = |earlier: &Vec<(KeyPath, String)>| {
            earlier.iter().any(|(earlier, _)| own.iter().any(|(path, _)| earlier.is_within(path)))
        };
        if let Some(earlier) = first.paths[..place].iter().position(is_replaced) {
            let [earlier, own] = [earlier, place].map(|place| dimensions[place].source());
            return Err(Error::new(format!("{earlier} and {own} set the same key: keep one")));
        }
    }
    Ok(())
}

/// A stated price is for one model and one service, whether a profile or a flag states it.
fn check_prices(base: &Document, drafts: &[Draft]) -> Result<(), Error> {
    for draft in drafts {
        let (own, changes) = (Profile::of(&draft.document.root), draft.paths.concat());
        for other in [base, &drafts[0].document].map(|it| Profile::of(&it.root)) {
            check_price_overrides(&other, &own, &changes)
                .and_then(|()| check_price_overrides(&own, &other, &changes))
                .map_err(|error| {
                    let problem =
                        error.message.split(": give its price").next().unwrap_or_default();
                    Error::new(format!("--vary: {problem}\n{VARY_PRICE}"))
                })?;
        }
    }
    Ok(())
}

const VARY_PRICE: &str = "In a grid, take prices from a price file, or change the price together \
    with the key:\n  --vary 'endpoint.model=a,b; endpoint.price={input=1,output=4},{input=3,output=9}'";

/// Gives each variant's written secrets a name of their own where they are not the same in all.
/// Says for each dimension whether it sets one.
fn separate_secrets(drafts: &mut [Draft]) -> Vec<bool> {
    let text = |secrets: &Secrets, id: &String| Some(secrets.get(id)?.expose_secret().to_owned());
    let all = || drafts.iter().map(|draft| &draft.loaded.inline_secrets);
    let varies =
        |id: &&String| all().any(|it| text(it, id) != text(&drafts[0].loaded.inline_secrets, id));
    let varied: BTreeSet<_> = all().flat_map(Secrets::keys).filter(varies).cloned().collect();
    let sets_one = |dimension: usize| {
        let mut paths = drafts.iter().flat_map(|draft| &draft.paths[dimension]);
        paths.any(|(path, _)| {
            let start = SecretSource::Profile(path.to_string()).id();
            all().flat_map(Secrets::keys).any(|id| id.starts_with(&start))
        })
    };
    let are_secret = (0..drafts[0].paths.len()).map(sets_one).collect();

    for (draft, number) in drafts.iter_mut().zip(1..) {
        let Loaded { plan, inline_secrets, .. } = &mut draft.loaded;
        let targets = plan.endpoints.iter_mut().flat_map(|endpoint| {
            let Endpoint { default_target, regional_targets, .. } = endpoint;
            regional_targets.values_mut().chain([default_target]).map(|it| &mut it.credentials)
        });
        let credentials = targets.chain(plan.requests.iter_mut().map(|it| &mut it.credentials));
        for source in credentials.flatten().map(|credential| &mut credential.source) {
            let id = source.id();
            if let (SecretSource::Profile(key), true) = (&mut *source, varied.contains(&id)) {
                *key += &format!(" of variant {number}");
                let secret = inline_secrets.remove(&id);
                inline_secrets.extend(secret.map(|secret| (source.id(), secret)));
            }
        }
    }
    are_secret
}

fn check_variants(drafts: &[Draft], dimensions: &[Dimension]) -> Result<(), Error> {
    let changed = |draft: &Draft| {
        let moved = dimensions.iter().zip(&draft.places).filter(|(_, place)| **place > 0);
        moved.map(|(dimension, _)| dimension.source()).collect::<Vec<_>>()
    };
    for (place, draft) in drafts.iter().enumerate() {
        let (plan, sources) = (&draft.loaded.plan, changed(draft));
        if let Some(reason) = fixed::conflict(&drafts[0].loaded.plan, plan) {
            let sources = sources.join(" or ");
            return Err(Error::new(format!("{sources} cannot change between steps: {reason}")));
        }
        let is_twin = |other: &Draft| {
            other.loaded.plan == *plan && changed(other).iter().all(|it| sources.contains(it))
        };
        if let [source] = &sources[..]
            && drafts[..place].iter().any(is_twin)
        {
            return Err(Error::new(format!("{source}: two of its values give the same requests")));
        }
    }
    Ok(())
}

/// Each dimension's values as they are shown.
fn labels(dimensions: &[Dimension], are_secret: Vec<bool>) -> Vec<Vec<Setting>> {
    let of_dimension = |(dimension, is_secret): (&Dimension, bool)| {
        let name = dimension.short_name();
        let namesakes = dimensions.iter().filter(|other| other.short_name() == name).count();
        let is_taken = namesakes > 1 || ["rate", "concurrency"].contains(&name);
        dimension.settings(if is_taken { dimension.key() } else { name }, is_secret)
    };
    dimensions.iter().zip(are_secret).map(of_dimension).collect()
}

/// As [`loader::load`], or without a path as [`quick`], for every variant. The plan is that of the
/// first, and holds the others.
pub fn load_grid(
    path: Option<&Path>,
    flags: &Quick,
    overrides: &[String],
    dimensions: &[Dimension],
    drawn_seed: u64,
) -> Result<Loaded, Error> {
    let text = path.map(loader::read).transpose()?.unwrap_or_default();
    let base = Base { path, text, flags, overrides, drawn_seed };
    let (mut drafts, mut bytes) = (Vec::new(), 0);
    for places in combinations(dimensions)? {
        let draft = base.draft(dimensions, places)?;
        bytes += serde_json::to_vec(&draft.loaded.plan).map_or(0, |json| json.len());
        if bytes > MAX_PLANS_MB << 20 {
            return Err(Error::new(format!(
                "the variants of this profile come to more than {MAX_PLANS_MB} MB: vary less, or \
                 move long prompts into a dataset"
            )));
        }
        drafts.push(draft);
    }
    let document = base.document()?;
    check_keys_are_apart(&drafts[0], dimensions)?;
    check_lengths(&document, &drafts[0].loaded.plan, dimensions)?;
    let labels = labels(dimensions, separate_secrets(&mut drafts));
    check_variants(&drafts, dimensions)?;
    check_prices(&document, &drafts)?;

    let mut variants = VariantId::zip(drafts).map(|(id, Draft { places, mut loaded, .. })| {
        let settings = labels.iter().zip(places).map(|(of, place)| of[place].clone()).collect();
        loaded.plan.variant = Variant { id, settings };
        loaded
    });
    let mut grid = variants.next().expect("every dimension has a value");
    for other in variants {
        grid.plan.other_variants.push(Arc::new(other.plan));
        grid.inline_secrets.extend(other.inline_secrets);
        grid.has_own_command |= other.has_own_command;
    }
    let heading = format!("# The grid's first variant: {}\n", grid.plan.variant);
    Ok(Loaded { resolved_toml: heading + &grid.resolved_toml, ..grid })
}

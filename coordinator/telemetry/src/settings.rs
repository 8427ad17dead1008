//! Where telemetry goes, from the profile and the standard `OTEL_*` variables.

use std::collections::BTreeMap;
use std::time::Duration;

use common::{ExposeSecret, SecretPlace, Secrets, plan};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::Error;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub type Environment = dyn Fn(&str) -> Option<String> + Sync;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Traces,
    Metrics,
}

impl Signal {
    fn name(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    Http,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temporality {
    Cumulative,
    Delta,
}

/// The receiver of one signal.
pub struct Collector {
    pub protocol: Protocol,
    /// Over HTTP, with the signal's path.
    pub url: Url,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub ca_pem: Option<Vec<u8>>,
    /// A certificate and its key, for mutual TLS.
    pub identity_pem: Option<Vec<u8>>,
}

/// A value, and the name under which the user gave it.
struct Setting {
    name: String,
    value: String,
}

impl Setting {
    fn refuse(&self, problem: impl Into<String>) -> Error {
        Error::Setting { setting: self.name.clone(), problem: problem.into() }
    }

    fn is_one_of(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.value.eq_ignore_ascii_case(word))
    }

    fn positive(self) -> Result<u32, Error> {
        let number = self.value.parse().ok().filter(|&number| number > 0);
        number.ok_or_else(|| self.refuse("must be a whole number above zero"))
    }

    fn millis(self) -> Result<Duration, Error> {
        self.positive().map(|millis| Duration::from_millis(millis.into()))
    }

    fn read_file(self) -> Result<Vec<u8>, Error> {
        std::fs::read(&self.value)
            .map_err(|cause| self.refuse(format!("names a file that cannot be read: {cause}")))
    }

    fn add_header(&self, headers: &mut HeaderMap, name: &str, value: &[u8]) -> Result<(), Error> {
        let (Ok(name), Ok(mut value)) =
            (HeaderName::try_from(name), HeaderValue::from_bytes(value))
        else {
            return Err(self.refuse("holds a character that no HTTP header may have"));
        };
        value.set_sensitive(true);
        headers.insert(name, value);
        Ok(())
    }
}

pub struct Settings<'a> {
    pub profile: &'a plan::Telemetry,
    pub environment: &'a Environment,
}

impl Settings<'_> {
    /// An empty variable is an unset one.
    fn variable(&self, name: &str) -> Option<Setting> {
        let value = (self.environment)(name)?.trim().to_owned();
        (!value.is_empty()).then(|| Setting { name: name.into(), value })
    }

    /// The signal's own variable, or else the general one.
    fn otlp_variable(&self, signal: Signal, suffix: &str) -> Option<Setting> {
        self.variable(&format!("OTEL_EXPORTER_OTLP_{}_{suffix}", signal.name()))
            .or_else(|| self.variable(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
    }

    pub fn millis(&self, name: &str) -> Result<Option<Duration>, Error> {
        self.variable(name).map(Setting::millis).transpose()
    }

    pub fn count(&self, name: &str) -> Result<Option<u32>, Error> {
        self.variable(name).map(Setting::positive).transpose()
    }

    pub fn wants(&self, signal: Signal) -> bool {
        let is = |name, words| self.variable(name).is_some_and(|setting| setting.is_one_of(words));
        let never_sampled = is("OTEL_TRACES_SAMPLER", &["always_off", "parentbased_always_off"]);
        if is("OTEL_SDK_DISABLED", &["true"]) || (signal == Signal::Traces && never_sampled) {
            return false;
        }
        match self.variable(&format!("OTEL_{}_EXPORTER", signal.name())) {
            Some(list) => {
                list.value.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"))
            }
            None => self.endpoint(signal).is_some(),
        }
    }

    /// The share of requests that `OTEL_TRACES_SAMPLER` asks for. A request has no parent span, so
    /// a parent-based sampler acts as its root sampler does.
    pub fn sample_ratio(&self) -> Result<Option<f64>, Error> {
        let sampler = self.variable("OTEL_TRACES_SAMPLER").filter(|_| self.wants(Signal::Traces));
        let Some(sampler) = sampler else { return Ok(None) };
        if sampler.is_one_of(&["always_on", "parentbased_always_on"]) {
            return Ok(Some(1.0));
        }
        if !sampler.is_one_of(&["traceidratio", "parentbased_traceidratio"]) {
            tracing::warn!("{} names an unknown sampler, so `spans_per_s` decides", sampler.name);
            return Ok(None);
        }
        let Some(given) = self.variable("OTEL_TRACES_SAMPLER_ARG") else { return Ok(Some(1.0)) };
        let ratio = given.value.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
        ratio.map(Some).ok_or_else(|| given.refuse("must be a number from 0 to 1"))
    }

    /// `lowmemory` differs from `delta` only for kinds of instrument that we do not have.
    pub fn temporality(&self) -> Result<Temporality, Error> {
        match self.variable("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE") {
            Some(setting) if setting.is_one_of(&["delta", "lowmemory"]) => Ok(Temporality::Delta),
            Some(setting) if !setting.is_one_of(&["cumulative"]) => {
                Err(setting.refuse("must be cumulative, delta or lowmemory"))
            }
            _ => Ok(Temporality::Cumulative),
        }
    }

    fn endpoint(&self, signal: Signal) -> Option<Setting> {
        in_profile("telemetry.otlp_endpoint", &self.profile.otlp_endpoint)
            .or_else(|| self.otlp_variable(signal, "ENDPOINT"))
    }

    pub fn origins(&self) -> Result<BTreeMap<String, String>, Error> {
        let wanted = [Signal::Traces, Signal::Metrics].into_iter().filter(|it| self.wants(*it));
        wanted.map(|signal| Ok((signal.name().to_lowercase(), self.origin(signal)?))).collect()
    }

    fn origin(&self, signal: Signal) -> Result<String, Error> {
        Ok(self.url(signal, self.protocol(signal)?)?.origin().ascii_serialization())
    }

    /// Whether the variables name another collector than the profile, whose choice wins.
    fn variables_are_for_another_collector(&self, signal: Signal) -> bool {
        let variables = Settings { profile: &Default::default(), environment: self.environment };
        variables.endpoint(signal).is_some()
            && variables.origin(signal).ok() != self.origin(signal).ok()
    }

    pub fn collector(&self, signal: Signal, secrets: &Secrets) -> Result<Option<Collector>, Error> {
        if !self.wants(signal) {
            return Ok(None);
        }
        let variable = |suffix| self.otlp_variable(signal, suffix);
        let file = |suffix| variable(suffix).map(Setting::read_file).transpose();
        let protocol = self.protocol(signal)?;
        let identity = file("CLIENT_CERTIFICATE")?.zip(file("CLIENT_KEY")?);
        let mut collector = Collector {
            protocol,
            url: self.url(signal, protocol)?,
            headers: HeaderMap::new(),
            timeout: variable("TIMEOUT").map_or(Ok(DEFAULT_TIMEOUT), Setting::millis)?,
            ca_pem: file("CERTIFICATE")?,
            identity_pem: identity.map(|(certificate, key)| [certificate, key].join(&b'\n')),
        };
        self.add_credentials(&mut collector.headers, secrets)?;
        if let Some(list) = variable("HEADERS") {
            if self.variables_are_for_another_collector(signal) {
                return Err(list.refuse(
                    "is for the collector that the variables name, and `telemetry.otlp_endpoint` \
                     names another; unset the headers, or name one collector",
                ));
            }
            for pair in list.value.split_terminator(',') {
                let (name, value) = pair
                    .split_once('=')
                    .ok_or_else(|| list.refuse("must look like name=value,name=value"))?;
                let value: Vec<u8> = percent_decode_str(value.trim()).collect();
                list.add_header(&mut collector.headers, name.trim(), &value)?;
            }
        }
        Ok(Some(collector))
    }

    fn protocol(&self, signal: Signal) -> Result<Protocol, Error> {
        let setting = in_profile("telemetry.otlp_protocol", &self.profile.otlp_protocol);
        match setting.or_else(|| self.otlp_variable(signal, "PROTOCOL")) {
            Some(setting) if setting.is_one_of(&["grpc"]) => Ok(Protocol::Grpc),
            Some(setting) if !setting.is_one_of(&["http/protobuf"]) => {
                Err(setting.refuse("must be grpc or http/protobuf"))
            }
            _ => Ok(Protocol::Http),
        }
    }

    fn url(&self, signal: Signal, protocol: Protocol) -> Result<Url, Error> {
        let port = if protocol == Protocol::Grpc { 4317 } else { 4318 };
        let default = format!("http://localhost:{port}");
        let setting = self.endpoint(signal);
        let setting = setting.unwrap_or(Setting { name: String::new(), value: default.clone() });
        let mut text = setting.value.clone();
        if protocol == Protocol::Grpc && !text.contains("://") {
            let insecure = self.otlp_variable(signal, "INSECURE");
            let is_insecure = insecure.is_some_and(|setting| setting.is_one_of(&["true"]));
            text.insert_str(0, if is_insecure { "http://" } else { "https://" });
        }
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.ok_or_else(|| setting.refuse(format!("must be a URL such as {default}")))?;
        // A signal's own variable is used as given.
        if protocol == Protocol::Http && !setting.name.contains(signal.name()) {
            let base = url.path().trim_end_matches('/');
            url.set_path(&format!("{base}/v1/{}", signal.name().to_lowercase()));
        }
        Ok(url)
    }

    fn add_credentials(&self, headers: &mut HeaderMap, secrets: &Secrets) -> Result<(), Error> {
        for credential in &self.profile.credentials {
            let id = credential.source.id();
            let source = Setting { name: format!("the collector's {id}"), value: String::new() };
            let secret = secrets.get(&id).ok_or_else(|| source.refuse("has no value"))?;
            let SecretPlace::Header(name) = &credential.place else {
                return Err(source.refuse("must be given as a header"));
            };
            source.add_header(headers, name, secret.expose_secret().as_bytes())?;
        }
        Ok(())
    }
}

fn in_profile(name: &str, value: &Option<String>) -> Option<Setting> {
    value.clone().map(|value| Setting { name: name.into(), value })
}

//! Which proxy an endpoint's requests go through.

use common::plan::Connection;
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::error::ConfigError;

const SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

#[derive(Clone, Debug, PartialEq)]
pub struct Proxy {
    /// Without a user or password.
    pub url: Url,
    /// The variable that named it, unless the profile did.
    pub variable: Option<&'static str>,
    /// `user:password`, from that variable.
    pub login: Option<String>,
}

impl Proxy {
    /// The profile's proxy, or else the one that `variable` gives for `target`.
    pub fn choose(
        connection: &Connection,
        target: &Url,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, ConfigError> {
        if let Some(url) = &connection.proxy {
            return Self::parse(url, None).map(Some);
        }
        if connection.ignores_proxy_variables || is_loopback(target) {
            return Ok(None);
        }
        let first_set = |names: &[&'static str]| {
            let value = |name| variable(name).filter(|value| !value.trim().is_empty());
            names.iter().find_map(|&name| Some((name, value(name)?)))
        };
        let names = match target.scheme() {
            "https" => ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
            _ => ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"],
        };
        let exceptions = first_set(&["no_proxy", "NO_PROXY"]).map(|(_, list)| list);
        let named =
            first_set(&names).filter(|_| !is_excepted(target, exceptions.unwrap_or_default()));
        named.map(|(name, url)| Self::parse(url.trim(), Some(name))).transpose()
    }

    fn parse(text: &str, variable: Option<&'static str>) -> Result<Self, ConfigError> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{text}")).ok();
        let mut url = url
            .filter(|url| SCHEMES.contains(&url.scheme()) && url.has_host())
            .ok_or(ConfigError::Proxy(variable.unwrap_or("its proxy")))?;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = (login != ":").then(|| percent_decode_str(&login).decode_utf8_lossy().into());
        let _ = (url.set_username(""), url.set_password(None));
        Ok(Self { url, variable, login })
    }

    /// Whether it reads plain HTTP requests and connects to the host that their URL names.
    pub fn forwards(&self, target: &Url) -> bool {
        target.scheme() == "http" && self.url.scheme().starts_with("http")
    }

    pub fn for_reqwest(&self, login: Option<&str>) -> reqwest::Result<reqwest::Proxy> {
        let proxy = reqwest::Proxy::all(self.url.clone())?;
        // reqwest keeps the login in the URL, and would decode a percent sign in it.
        let login = login.or(self.login.as_deref()).map(|login| login.replace('%', "%25"));
        Ok(login.iter().fold(proxy, |proxy, login| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            proxy.basic_auth(user, password)
        }))
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => {
            address.to_canonical().is_loopback() || address.is_unspecified()
        }
        Some(Host::Domain(name)) => {
            name.trim_end_matches('.').rsplit('.').next() == Some("localhost")
        }
        None => false,
    }
}

fn is_excepted(target: &Url, list: String) -> bool {
    if list.split(',').any(|entry| entry.trim() == "*") {
        return true;
    }
    // Go and Python also take `host:port`.
    let port = format!(":{}", target.port_or_known_default().unwrap_or_default());
    let entries = list.split(',').map(|entry| entry.trim().trim_start_matches('*'));
    let hosts: Vec<_> = entries.map(|entry| entry.strip_suffix(&port).unwrap_or(entry)).collect();
    let matcher = Matcher::builder().all("http://proxy").no(hosts.join(",")).build_lossy();
    let origin = target.origin().ascii_serialization().parse();
    origin.is_ok_and(|origin| matcher.intercept(&origin).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(connection: &Connection, target: &str, variables: &[(&str, &str)]) -> Option<Proxy> {
        let variable =
            |wanted: &str| variables.iter().find(|it| it.0 == wanted).map(|it| it.1.into());
        Proxy::choose(connection, &target.parse().unwrap(), variable).unwrap()
    }

    #[test]
    fn variables_apply_by_scheme_but_not_to_loopback_or_their_exceptions() {
        let variables = [
            ("HTTPS_PROXY", "secure:3128"),
            ("ALL_PROXY", "socks5h://all:1080"),
            ("no_proxy", ".corp.test, 10.0.0.0/8,gpu:8000,*.lab.test"),
        ];
        for (target, proxy) in [
            ("https://llm.test", Some("secure")),
            ("http://llm.test", Some("all")),
            ("http://gpu:9000", Some("all")),
            ("http://gpu:8000", None),
            ("https://llm.corp.test", None),
            ("https://a.lab.test", None),
            ("http://10.1.2.3:8000", None),
            ("http://127.0.0.2:8000", None),
            ("https://[::1]", None),
            ("http://localhost", None),
        ] {
            let found = chosen(&Connection::default(), target, &variables);
            assert_eq!(found.as_ref().and_then(|proxy| proxy.url.host_str()), proxy, "{target}");
        }
    }

    #[test]
    fn the_profile_overrules_the_variables() {
        let variables = [("HTTP_PROXY", "http://me:p%40ss@variable")];
        let own = Connection { proxy: Some("http://own".into()), ..Connection::default() };
        assert_eq!(
            chosen(&own, "http://localhost", &variables).unwrap().url.as_str(),
            "http://own/"
        );
        let none = Connection { ignores_proxy_variables: true, ..Connection::default() };
        assert_eq!(chosen(&none, "http://llm.test", &variables), None);
        let found = chosen(&Connection::default(), "http://llm.test", &variables).unwrap();
        assert_eq!(
            (found.url.as_str(), found.login.as_deref()),
            ("http://variable/", Some("me:p@ss"))
        );
    }
}

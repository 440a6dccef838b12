//! A Redis URL taken apart. No error repeats any of it, as it may hold a password.

use std::collections::HashMap;

const SENTINEL_PORT: u16 = 26379;
const MAX_HOSTS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Layout {
    Single,
    Cluster,
    Sentinel { master: String },
}

#[derive(Clone)]
pub(super) struct RedisUrl {
    pub layout: Layout,
    pub hosts: Vec<String>,
    pub parameters: HashMap<String, String>,
    pub tls: bool,
    /// What stands before and after the host in the URL of one server.
    around_host: [String; 2],
}

impl RedisUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (protocol, layout) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let known = ["redis", "rediss", "valkey", "valkeys", "unix"].contains(&protocol)
            && ["", "cluster", "sentinel", "unix"].contains(&layout);
        if !known {
            return Err("it must start with redis:// or rediss://, with +sentinel or +cluster \
                        before the colon for those"
                .into());
        }
        let mut url = Self {
            layout: Layout::Single,
            hosts: vec![String::new()],
            parameters: HashMap::new(),
            tls: matches!(protocol, "rediss" | "valkeys"),
            around_host: [text.trim().to_owned(), String::new()],
        };
        if protocol == "unix" || layout == "unix" {
            return Ok(url);
        }

        let (authority, rest) = cut_before(rest, &['/', '?', '#']);
        let (mut path, after_path) = cut_before(rest, &['?', '#']);
        let (query, fragment) = cut_before(after_path, &['#']);
        if rest.split('=').next().is_some_and(|before_values| before_values.contains('@')) {
            return Err("percent-encode / ? # and @ in its password".into());
        }
        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        url.hosts = hosts.split(',').map(|host| host.trim().to_owned()).collect();
        // In a password or a path, a plus is no space.
        let query = query.trim_start_matches('?').replace('+', "%2B");
        url.parameters = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        match layout {
            _ if url.hosts.len() > MAX_HOSTS => {
                return Err(format!("it names more than {MAX_HOSTS} hosts"));
            }
            "" if url.hosts.len() > 1 => {
                return Err("several hosts need redis+sentinel:// or redis+cluster://".into());
            }
            "cluster" => url.layout = Layout::Cluster,
            "sentinel" => {
                let (master, database) = cut_before(path.trim_start_matches('/'), &['/']);
                if master.is_empty() {
                    return Err("name the master after the sentinels: …:26379/mymaster".into());
                }
                (url.layout, path) = (Layout::Sentinel { master: master.to_owned() }, database);
                for host in url.hosts.iter_mut().filter(|host| !has_port(host)) {
                    *host += &format!(":{SENTINEL_PORT}");
                }
            }
            _ => {}
        }
        // The parameters are ours alone, and other crates log what they are given.
        url.around_host = [format!("{protocol}://{user}"), format!("{path}{fragment}")];
        Ok(url)
    }

    /// Other clients that share the URL may have parameters of their own, so this is no error.
    pub fn unknown_parameter(&self) -> Option<&str> {
        let known = ["cacert", "cert", "key", "sentinel_username", "sentinel_password"];
        let mut valued = self.parameters.iter().filter(|(_, value)| !value.is_empty());
        valued.find(|(name, _)| !known.contains(&name.as_str())).map(|(name, _)| name.as_str())
    }

    /// The plain URL of one server, with this one's credentials and database.
    pub fn at(&self, host: &str) -> String {
        self.around_host.join(host)
    }
}

fn cut_before<'t>(text: &'t str, marks: &[char]) -> (&'t str, &'t str) {
    text.split_at(text.find(marks).unwrap_or(text.len()))
}

fn has_port(host: &str) -> bool {
    host.contains(':') && !host.ends_with(']')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(text: &str) -> (Layout, Vec<String>) {
        let url = RedisUrl::parse(text).unwrap();
        (url.layout.clone(), url.hosts.iter().map(|host| url.at(host)).collect())
    }

    #[test]
    fn a_plain_url_stays_as_it_is() {
        for text in ["redis://h", "rediss://u:p%40,@h:1/2#insecure", "redis+unix:///a,b?db=1"] {
            assert_eq!(servers(&format!(" {text}\n")), (Layout::Single, vec![text.to_owned()]));
        }
    }

    #[test]
    fn each_host_gets_the_credentials_and_the_database() {
        let (layout, urls) = servers("rediss+sentinel://u:p@a:1, b,[::1]/main/3?key=k");
        assert_eq!(layout, Layout::Sentinel { master: "main".into() });
        let hosts = ["a:1", "b:26379", "[::1]:26379"];
        assert_eq!(urls, hosts.map(|host| format!("rediss://u:p@{host}/3")));

        let (layout, urls) = servers("Valkey+Cluster://a:1,b:2");
        assert_eq!(layout, Layout::Cluster);
        assert_eq!(urls, ["valkey://a:1", "valkey://b:2"]);
    }

    #[test]
    fn parameters_are_read_as_typed() {
        let url = RedisUrl::parse("redis://h?sentinel_password=a+b%26@c&cacrt=x").unwrap();
        assert_eq!(url.parameters["sentinel_password"], "a+b&@c");
        assert_eq!(url.unknown_parameter(), Some("cacrt"));
    }

    #[test]
    fn a_mistake_is_named_without_the_password() {
        for (text, cause) in [
            ("http://:secret@h", "must start with"),
            ("secret", "must start with"),
            ("redis://:secret@a,b", "several hosts"),
            ("redis+sentinel://:secret@a/", "name the master"),
            ("redis+sentinel://:se/cret@a/main", "percent-encode"),
            ("redis://:1#cret@a", "percent-encode"),
        ] {
            let error = RedisUrl::parse(text).err().unwrap();
            assert!(error.contains(cause) && !error.contains("cret"), "{error}");
        }
    }
}

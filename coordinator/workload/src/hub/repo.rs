//! A repository on the hub.

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Model,
    Dataset,
}

/// Its name and revision are safe in a URL and as paths.
#[derive(Clone, Copy)]
pub struct Repo<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub revision: &'a str,
}

impl<'a> Repo<'a> {
    pub fn noun(self) -> &'static str {
        match self.kind {
            Kind::Model => "model",
            Kind::Dataset => "dataset",
        }
    }

    /// The segments of the URL path of one of its files.
    pub fn file_url(self, file: &'a str) -> Vec<&'a str> {
        let kind = (self.kind == Kind::Dataset).then_some("datasets");
        let repo = kind.into_iter().chain(self.name.split('/'));
        repo.chain(["resolve", self.revision]).chain(file.split('/')).collect()
    }

    /// Its folder's name in a cache.
    pub fn folder(self) -> String {
        format!("{}s--{}", self.noun(), self.name.replace('/', "--"))
    }
}

pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

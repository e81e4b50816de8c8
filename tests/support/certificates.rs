//! A certificate authority for one test, made with the `openssl` command.

use std::{fs, path::PathBuf, process::Command};

pub struct Authority {
    folder: PathBuf,
}

impl Authority {
    pub fn new(folder: PathBuf) -> Self {
        fs::create_dir_all(&folder).unwrap();
        let authority = Self { folder };
        authority.request(
            "authority",
            &["-subj", "/CN=test authority", "-addext", "basicConstraints=critical,CA:TRUE"],
        );
        authority
    }

    pub fn certificate(&self) -> String {
        self.path("authority.crt")
    }

    /// Makes `name.crt`, `name.key` and `name.pem`, which holds both. Returns the path of the last.
    pub fn issue(&self, name: &str, subject: &str, addresses: &[String]) -> String {
        let kind =
            |name: &String| if name.parse::<std::net::IpAddr>().is_ok() { "IP" } else { "DNS" };
        let addresses: Vec<_> =
            addresses.iter().map(|address| format!("{}:{address}", kind(address))).collect();
        let names = format!("subjectAltName={}", addresses.join(","));
        let issuer = ["-CA", "authority.crt", "-CAkey", "authority.key"];
        self.request(
            name,
            &[
                &["-subj", subject, "-addext", &names, "-addext", "basicConstraints=CA:FALSE"],
                &issuer[..],
            ]
            .concat(),
        );
        let both = ["crt", "key"]
            .map(|part| fs::read(self.path(&format!("{name}.{part}"))).unwrap())
            .concat();
        fs::write(self.path(&format!("{name}.pem")), both).unwrap();
        self.path(&format!("{name}.pem"))
    }

    pub fn path(&self, file: &str) -> String {
        self.folder.join(file).display().to_string()
    }

    fn request(&self, name: &str, arguments: &[&str]) {
        let mut openssl = Command::new("openssl");
        openssl
            .current_dir(&self.folder)
            .args("req -x509 -config /dev/null -newkey rsa:2048 -nodes -days 2".split(' '));
        let output = openssl
            .args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt")])
            .args(arguments)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

//! The manifest in `deploy/`, against a real API server and job controller. No pod can run there.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Running, command, eventually, finish};
use crate::{provided, repository, words};

#[test]
#[ignore = "needs Kubernetes: run .ci/launchers --all"]
fn the_manifest_gives_pods_that_agree_with_their_variables() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let _control_plane = start_control_plane(folder);
    let kubectl = |arguments: &str| tool("kubectl", arguments, folder);
    let get = |what: &str, path: &str| {
        finish(kubectl(&format!("get {what} -o")).arg(format!("jsonpath={path}")))
            .succeeded()
            .stdout
    };

    let manifest = repository().join("deploy/kubernetes.yaml");
    let applied = finish(kubectl("apply --validate=strict -f").arg(manifest)).succeeded();
    assert_eq!(applied.stderr, "", "the server has warnings");

    let variable = |name: &str, field: &str| {
        let path =
            format!("{{.spec.template.spec.containers[0].env[?(@.name=='{name}')].{field}}}");
        get("job/spmd", &path)
    };
    let size = variable("SPMD_SIZE", "value");
    assert_eq!(
        get("job/spmd", "{.spec.completions} {.spec.parallelism}"),
        format!("{size} {size}")
    );
    let size: usize = size.parse().unwrap();

    // The pods that the Service selects, with the rank that each will read and the name it will have.
    let selector = get("service/spmd", "{.spec.selector.job-name}");
    let rank_field = variable("SPMD_RANK", "valueFrom.fieldRef.fieldPath").replace('.', r"\.");
    let rank_field = rank_field.replace(r"metadata\.annotations", "metadata.annotations");
    let each = format!(
        "{{range .items[*]}}{{.{rank_field}}} {{.spec.hostname}}.{{.spec.subdomain}},{{end}}"
    );
    let pods = || get(&format!("pods -l job-name={selector}"), &each);
    eventually("every pod is made", || pods().matches(',').count() == size);
    let expected: String = (0..size).map(|rank| format!("{rank} spmd-{rank}.spmd,")).collect();
    assert_eq!(pods(), expected);
    assert!(variable("SPMD_ADDR", "value").starts_with("spmd-0.spmd:"));
    assert_eq!(
        get("service/spmd", "{.spec.clusterIP} {.spec.publishNotReadyAddresses}"),
        "None true"
    );
}

fn tool(name: &str, arguments: &str, folder: &Path) -> Command {
    let mut tool = words(&format!("{}/{name}", provided("KUBERNETES_BIN")), arguments);
    tool.current_dir(folder).env("HOME", folder).env("KUBECONFIG", "kubeconfig");
    tool
}

fn start_control_plane(folder: &Path) -> [Running; 3] {
    finish(command("openssl").args(["genrsa", "-out", "accounts.key"]).current_dir(folder))
        .succeeded();
    fs::write(folder.join("tokens"), "test-token,admin,1,system:masters\n").unwrap();
    let kubeconfig = r#"{"apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster":
            {"server": "https://127.0.0.1:6443", "certificate-authority": "apiserver.crt"}}],
        "users": [{"name": "admin", "user": {"token": "test-token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}]}"#;
    fs::write(folder.join("kubeconfig"), kubeconfig).unwrap();

    let start = |name, arguments| Running::start(&mut tool(name, arguments, folder));
    let etcd = start("etcd", "--data-dir etcd");
    let server = start(
        "kube-apiserver",
        "--etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --cert-dir . \
         --advertise-address 10.77.0.254 --service-cluster-ip-range 10.77.1.0/24 \
         --token-auth-file tokens --service-account-issuer test \
         --service-account-key-file accounts.key --service-account-signing-key-file accounts.key",
    );
    eventually("the API server is ready", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        finish(&mut tool("kubectl", "get --raw /readyz", folder)).status.success()
    });
    let controllers = start(
        "kube-controller-manager",
        "--kubeconfig kubeconfig --controllers job,serviceaccount --leader-elect=false \
         --secure-port 0",
    );
    [controllers, server, etcd]
}

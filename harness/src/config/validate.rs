//! What a config must satisfy beyond its grammar.

use itertools::Itertools;

use super::component::{self, is_dns_label};
use super::{Config, Faults, vars};
use crate::yaml::Outline;

/// Leaves room for the suffixes of the root Application and of cluster names.
const LONGEST_NAME: usize = 48;

pub fn config(config: &Config, environment: Option<&str>) -> Faults {
    let mut faults = Faults::new();
    let mut add = |section: &str, found: Faults| {
        let place = |path: String| if path.is_empty() { section.to_owned() } else { Outline::join(section, path) };
        faults.extend(found.into_iter().map(|(path, message)| (place(path), message)));
    };
    add("", top_level(config));
    add("components", component::validate(&config.components, &config.root_name()));
    add("cluster", config.cluster.validate());
    add("registry", config.registry.iter().flat_map(|registry| registry.validate()).collect());
    add("gate", config.gate.validate());
    add("parity", config.parity.validate());
    add("fleet", config.fleet.iter().flat_map(|fleet| fleet.validate()).collect());
    add("drill", config.drill.validate());
    add("matrix", config.matrix.validate());
    for (index, step) in config.steps.iter().enumerate() {
        add(&format!("steps.{index}"), step.validate());
    }
    if let Some((name, environment)) = environment.and_then(|name| config.environments.get_key_value(name)) {
        for (index, check) in environment.checks.iter().enumerate() {
            add(&format!("environments.{name}.checks.{index}"), check.validate());
        }
    }
    faults
}

fn top_level(config: &Config) -> Faults {
    let mut faults = Faults::new();
    let mut require =
        |holds: bool, path: &str, message: String| faults.extend((!holds).then(|| (path.to_owned(), message)));
    let name = &config.name;
    require(is_dns_label(name, LONGEST_NAME), "name", component::bad_label("name", name, LONGEST_NAME));
    match (config.components.is_empty(), config.bundle.is_some()) {
        (true, false) => {
            require(false, "components", "there is nothing to install; add `components` or `bundle`".into())
        }
        (false, true) => require(false, "bundle", "`bundle` takes the place of `components`; keep one of them".into()),
        _ => {}
    }
    require(
        config.deployers != Some(Vec::new()),
        "deployers",
        "`deployers` is empty; name at least one, or remove the key".into(),
    );
    let budget = &config.budget;
    let spans = [
        ("check", budget.check),
        ("install", budget.install),
        ("gate", budget.gate),
        ("steps", budget.steps),
        ("collect", budget.collect),
    ];
    let optional = [("cluster", budget.cluster), ("teardown", budget.teardown)]
        .into_iter()
        .filter_map(|(key, span)| Some((key, span?)));
    for (key, span) in spans.into_iter().chain(optional) {
        require(!span.0.is_zero(), &format!("budget.{key}"), format!("`budget.{key}` leaves no time"));
    }
    let hold = config.gate.hold;
    let never_holds =
        format!("`budget.gate` ({}) must be longer than `gate.hold` ({hold}), or the gate can never pass", budget.gate);
    require(budget.gate > hold, "budget.gate", never_holds);
    for name in config.steps.iter().map(|step| &step.name).duplicates() {
        require(false, "steps", format!("two steps are named `{name}`"));
    }
    let environments =
        config.environments.iter().map(|(name, environment)| (format!("environments.{name}.vars"), &environment.vars));
    for (section, declared) in environments.chain([("vars".to_owned(), &config.vars)]) {
        for name in declared.keys() {
            let message = format!("`{name}` cannot name a variable; use letters, digits and `_`");
            require(vars::is_name(name), &Outline::join(&section, name), message);
        }
    }
    faults
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use crate::config::{Choice, Plan, Source};
    use crate::error::Result;

    fn plan(text: &str, environment: Option<&str>) -> Result<Plan> {
        let choice = Choice { environment: environment.map(Into::into), ..Choice::default() };
        Source::parse(&format!("name: demo\n{text}"), "s.yaml".as_ref())?.plan(&choice)
    }

    #[rstest]
    #[case("componets: []", "s.yaml:2: unknown key `componets`; did you mean `components`?")]
    #[case("deployers:\n- helmfile\n- argo", "s.yaml:4: unknown value `argo`; did you mean `argocd`?")]
    #[case("", "s.yaml:1: there is nothing to install")]
    #[case("budget: {install: 30}", "s.yaml:2: `30` is not a duration")]
    #[case("components:\n- {name: a, chart: a}\n- {name: a, chart: b}", "s.yaml:4: two components are named `a`")]
    #[case("components:\n- {name: A_1, chart: a}", "s.yaml:3: name `A_1` must be")]
    #[case("components:\n- {name: a}", "s.yaml:3: component `a` needs either `chart` or `manifests`")]
    #[case("components:\n- {name: a, chart: 'oci://h/a'}", "s.yaml:3: component `a` needs the exact `version`")]
    #[case(
        "components:\n- {name: certs, chart: a}\n- name: b\n  chart: b\n  needs:\n  - cert",
        "s.yaml:7: `b` needs `cert`, which is no component; did you mean `certs`?"
    )]
    #[case(
        "components:\n- {name: a, chart: a, needs: [b]}\n- {name: b, chart: b, needs: [a]}",
        "s.yaml:3: dependency cycle: a -> b -> a"
    )]
    #[case("components:\n- {name: a, chart: a, needs: [a]}", "s.yaml:3: dependency cycle: a -> a")]
    #[case(
        "components: [{name: a, chart: a}]\nbudget: {gate: 10s}\ngate: {hold: 20s}",
        "s.yaml:3: `budget.gate` (10s) must be longer"
    )]
    #[case(
        "vars: {TENANT: x}\ncomponents: [{name: a, chart: '${TENNANT}'}]",
        "s.yaml:3: `${TENNANT}` is not declared under `vars` or `environments`; did you mean `TENANT`?"
    )]
    fn bad_input_is_refused_with_its_line_and_fix(#[case] text: &str, #[case] expected: &str) {
        let error = plan(text, None).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }

    const ENVIRONMENTS: &str = "
components: [{name: a, namespace: '${TENANT}', chart: 'charts/${VERSION}'}]
gate: {checks: [{name: sh, command: [sh, -c, 'echo ${HOME} ${TENANT}']}]}
vars: {VERSION: 1.30}
environments:
  dev: {vars: {TENANT: tenant-dev}}
  prod: {vars: {TENANT: tenant-prod, SIZE: on}, checks: [{name: big, command: [test, '${SIZE}']}]}
";

    #[test]
    fn the_chosen_environment_fills_in_the_config_as_written() {
        let config = plan(ENVIRONMENTS, Some("prod")).unwrap().config;
        assert_eq!(config.components[0].namespace(), "tenant-prod");
        assert_eq!(config.components[0].chart.as_deref(), Some("charts/1.30"));
        let commands: Vec<_> = config.gate.checks.iter().map(|check| check.command.join(" ")).collect();
        assert_eq!(commands, ["sh -c echo ${HOME} tenant-prod", "test on"]);
    }

    #[rstest]
    #[case(Some("dev"), "environment `dev` lacks the variable `SIZE`, which `prod` declares")]
    #[case(Some("prd"), "there is no environment `prd`; did you mean `prod`?")]
    #[case(None, "`${TENANT}` has no value; choose an environment with --env: dev, prod")]
    fn a_variable_that_the_environment_lacks_is_refused(#[case] environment: Option<&str>, #[case] expected: &str) {
        let error = plan(ENVIRONMENTS, environment).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

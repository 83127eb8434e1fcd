// The rules of daemon/cloche/verifier/rules.py. tests/verifier/fixtures.py tests both.
import { createPublicKey, verify as isSigned, type KeyObject } from 'node:crypto';
import { Refusal } from './errors.js';
import { checked, milliseconds, type Policy } from './policy.js';

/** Each part's annotations and `digest`, by name, with the `source` tree. */
export type Receipt = Record<'source' | (typeof PARTS)[number], Record<string, any>>;

/** What the gate knows by itself. */
export interface Expected {
  /** The commit's Git tree. Without it, any source will do. */
  tree?: string;
  /** The commit's id. Without it, a run that read its `.git` proves no `tree`. */
  commit?: string;
  /** The `installDigest` of the gate's own install, from `admit`. */
  installs?: string[];
  /** The commits that satisfy the policy's `base`, where that is not a commit's id. */
  bases?: string[];
  policy?: Policy;
  allowPartial?: boolean;
  now?: Date;
}

export interface Outcome {
  rule: string;
  ok: boolean;
  /** It is empty when the rule is kept. */
  problem: string;
}

export interface Verification {
  verified: boolean;
  wholeSuite: boolean;
  rules: Outcome[];
  /** It is empty unless every signature is good. */
  receipts: Receipt[];
}

/** It gives what is wrong with one receipt, or something false. */
type Rule = (receipt: Receipt) => unknown;

const PAYLOAD_TYPE = 'application/vnd.in-toto+json';
const STATEMENT = ['https://in-toto.io/Statement/v1', 'https://in-toto.io/attestation/test-result/v0.1'];
const PARTS = ['dispatch', 'world', 'dependencies', 'toolchain', 'profile', 'result'] as const;
// A list of this length in a receipt may have been cut short.
const LISTED_NAMES = 20;
const KNOWN_OPTIONS = (
  'name failed bail shard shards retries repeat force_exit env update_snapshots outputs runner_arguments ' +
  'inspect_port reuse coverage base'
).split(' ');
const BASE_VERDICTS = ['VERDICT_PASSED', 'VERDICT_FAILED', 'VERDICT_NO_TESTS'];

// No caller gives `imported_passes`. It is there for verifiers that have no rule for imports.
const optionsOf = ({ dispatch: { options: { imported_passes: _, ...given } = {} } }: Receipt): Record<string, any> => given;
const installOf = ({ dependencies }: Receipt): string => dependencies.install_digest || dependencies.digest;
const listed = (names: unknown[]) => names.map((name) => JSON.stringify(name)).join(', ');

/**
 * Holds a receipt, or those of all the shards of a run, to every rule. `keys` is PEM text.
 * A bad receipt gives `verified: false`. Bad keys or a bad policy throw a `Refusal`.
 */
export function verify(texts: string | string[], keys: string, expected: Expected = {}): Verification {
  const known = ['tree', 'commit', 'installs', 'bases', 'policy', 'allowPartial', 'now'];
  for (const [name, value] of Object.entries(expected)) {
    // Either mistake would skip a rule without a word.
    if (!known.includes(name)) throw new Refusal('INVALID_REQUEST', `verify has no option ${name}. It has ${known.join(', ')}.`);
    if (name === 'tree' && !value) throw new Refusal('INVALID_REQUEST', '`tree` is empty. Give the Git tree of the commit.');
  }
  const [trusted, policy] = [publicKeys(keys), checked(expected.policy ?? {})];
  let receipts: Receipt[];
  try {
    receipts = [texts].flat().map((text) => read(text, trusted));
    if (!receipts.length) throw new Error('there is none');
  } catch (error) {
    const problem = `a receipt does not verify: ${(error as Error).message}`;
    return { verified: false, wholeSuite: false, rules: [{ rule: 'signature', ok: false, problem }], receipts: [] };
  }
  const [mixed, leftOut] = [whyNotOneRun(receipts), whyNotWhole(receipts)];
  const table: Record<string, Rule> = {
    signature: () => '',
    one_run: () => mixed,
    verdict: () => whyNoPass(receipts),
    whole_suite: () => !expected.allowPartial && leftOut,
    ...(expected.tree ? ofTheCommit(policy, expected) : {}),
    ...ofDependencies(policy, expected),
    ...unlessAllowed(policy),
    ...demanded(policy, expected, receipts),
  };
  const rules = Object.entries(table).map(([rule, check]) => {
    const problem = String(receipts.map(check).find(Boolean) ?? '');
    return { rule, ok: !problem, problem };
  });
  return { verified: rules.every(({ ok }) => ok), wholeSuite: !mixed && !leftOut, rules, receipts };
}

function publicKeys(text: string): KeyObject[] {
  try {
    const blocks = text.match(/-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----/g);
    if (!blocks) throw new Error('it holds no PEM public key');
    return blocks.map((block) => createPublicKey(block));
  } catch (error) {
    throw new Refusal('INVALID_REQUEST', `The key is not usable: ${(error as Error).message}. Use the output of \`cloche key --all\`.`);
  }
}

function read(text: string, keys: KeyObject[]): Receipt {
  const envelope = JSON.parse(text.replace(/^\uFEFF/, ''));
  if (envelope?.payloadType !== PAYLOAD_TYPE) throw new Error(`it is not a DSSE envelope of ${PAYLOAD_TYPE}`);
  const payload = Buffer.from(envelope.payload, 'base64');
  const signed = Buffer.concat([Buffer.from(`DSSEv1 ${PAYLOAD_TYPE.length} ${PAYLOAD_TYPE} ${payload.length} `), payload]);
  const isGood = ({ sig }: { sig: string }) =>
    keys.some((key) => key.asymmetricKeyType === 'ed25519' && isSigned(null, signed, key, Buffer.from(sig, 'base64')));
  if (!envelope.signatures.some(isGood)) throw new Error('none of the keys signed this content');
  const { _type, predicateType, predicate, subject } = JSON.parse(payload.toString());
  const parts = _type === STATEMENT[0] && predicateType === STATEMENT[1] ? predicate.configuration : [];
  const named = Object.fromEntries(parts.map((each: any) => [each.name, { ...each.annotations, digest: each.digest.sha256 }]));
  if (!PARTS.every((name) => named[name])) throw new Error('it is not a Cloche test result');
  return { ...named, source: subject[0].digest } as Receipt;
}

function whyNotOneRun(receipts: Receipt[]): string {
  if (receipts.length === 1) return '';
  const shards = new Set(receipts.map((each) => optionsOf(each).shard));
  if (shards.has(undefined) || shards.size < receipts.length) return 'several receipts verify together only if each is a different shard';
  // The digests of values are keyed for each daemon and caller.
  const asked = ({ shard: _, env = {}, ...rest }: Record<string, any>) => [rest, Object.keys(env)];
  const shared: Record<string, Rule> = {
    trees: ({ source, world }) => [source.gitTree, world.included],
    dependencies: installOf,
    'builds of Node': ({ toolchain }) => toolchain.node_build,
    profiles: ({ profile }) => profile.profile_name,
    options: (each) => [asked(optionsOf(each)), each.dispatch.script, each.dispatch.checks],
    'test files': ({ dispatch }) => dispatch.suite_digest,
  };
  const differing = Object.keys(shared).find((what) => new Set(receipts.map((each) => JSON.stringify(shared[what](each)))).size > 1);
  return differing ? `the shards had different ${differing}` : '';
}

function whyNotWhole(receipts: Receipt[]): string {
  if (receipts.every(({ dispatch }) => dispatch.whole_suite)) return '';
  if (!receipts.every(({ dispatch }) => dispatch.suite_digest)) return 'only a selection ran';
  // What else can narrow such a run is an option that has a rule of its own.
  const [shards, present] = [optionsOf(receipts[0]).shards ?? 1, new Set(receipts.map((each) => optionsOf(each).shard)).size];
  return present < shards ? `only ${present} of ${shards} shards are here` : '';
}

function whyNoPass(receipts: Receipt[]): string {
  // A shard may be dealt no test, as a file of a passing run may have none.
  const verdicts = receipts.map(({ result }) => result.verdict).filter((each) => each !== 'VERDICT_NO_TESTS');
  if (verdicts.includes('UNPROVEN')) return 'a run that updates snapshots, or has a debugger, proves no pass';
  return verdicts.length && verdicts.every((each) => each === 'VERDICT_PASSED') ? '' : 'the tests did not pass';
}

function ofTheCommit({ allow }: Policy, { tree, commit, allowPartial }: Expected): Record<string, Rule> {
  return {
    tree: ({ source }) => source.gitTree !== tree && `the run was not on that commit, whose tree is ${tree}`,
    included: ({ world }) => !allowPartial && world.included_count && 'it included paths that are not in the commit',
    empty_directories: ({ world: { seen_empty_directories: empty } }) =>
      !allowPartial && empty?.length && `it may rest on empty directories that a commit cannot hold (${listed(empty)})`,
    git: ({ world }) =>
      world.saw_git && !allow?.any_git && !(commit && world.git_commit === commit) &&
      'it may have asked Git about a checkout that was not of that `commit`, or was uploaded, and no policy has `allow.any_git`',
  };
}

function ofDependencies(policy: Policy, { tree, installs = [] }: Expected): Record<string, Rule> {
  const agreed = [policy.dependencies ?? installs].flat();
  const dependencies: Rule = (receipt) => {
    if (policy.allow?.any_dependencies || agreed.includes(installOf(receipt))) return '';
    if (!agreed.length) return 'its dependencies are unverified: give `installs`, or a policy that lists them';
    return `its dependencies, ${installOf(receipt)}, are not ${policy.dependencies ? "among the policy's" : 'those installed here'}`;
  };
  return tree || agreed.length ? { dependencies } : {};
}

function unlessAllowed({ allow = {} }: Policy): Record<string, Rule> {
  const flag = (key: keyof typeof allow, problem: string, applies: Rule) => ({
    [key]: (receipt: Receipt) => !allow[key] && applies(receipt) && `${problem}, and no policy has \`allow.${key}\``,
  });
  const among = (key: 'env' | 'runner_arguments' | 'scripts', option: string, given: string[], ...usual: string[]) => {
    if (given.length >= LISTED_NAMES) return `the caller gave ${option} more often than a receipt lists`;
    const others = given.filter((name) => ![...usual, ...(allow[key] ?? [])].includes(name));
    return others.length && `the caller gave ${option} ${listed(others)}, which no policy has in \`allow.${key}\``;
  };
  return {
    ...flag('outside_effects', "its profile opens the host's network or a host path", (r) => r.profile.effect_class !== 'EFFECT_CLASS_REPLAY_SAFE'),
    ...flag('reuse_by_function', 'passes were reused by function', (r) => r.result.counts.files_reused_by_function),
    ...flag('flaky', 'a test was flaky', (r) => r.result.counts.flaky),
    ...flag('force_exit', 'the caller gave --force-exit', (r) => optionsOf(r).force_exit),
    ...flag('absent_submodules', 'a submodule was not checked out', (r) => r.world.absent_submodules?.length),
    env: (r) => among('env', '--env', Object.keys(optionsOf(r).env ?? {})),
    runner_arguments: (r) => among('runner_arguments', '--runner-arg', optionsOf(r).runner_arguments ?? []),
    script: (r) => among('scripts', '--script', [r.dispatch.script || 'test'], 'test'),
    imported_keys: ({ result: { imported_keys: keys = [] } }) => {
      if (keys.length >= LISTED_NAMES) return 'its passes were imported with more keys than a receipt lists';
      const others = keys.filter((key: string) => !allow.imported_keys?.includes(key));
      return others.length && `it reused passes imported with the key ${listed(others)}, which no policy has in \`allow.imported_keys\``;
    },
    known_options: (r) => {
      const unknown = Object.keys(optionsOf(r)).filter((name) => !KNOWN_OPTIONS.includes(name));
      return unknown.length && `this release does not know the option ${listed(unknown)}. Upgrade it`;
    },
  };
}

function demanded(policy: Policy, { bases = [policy.base!], now = new Date() }: Expected, receipts: Receipt[]): Record<string, Rule> {
  const oneOf = (key: 'callers' | 'node_builds' | 'profiles', what: string, ...theirs: string[]) =>
    !theirs.some((each) => policy[key]!.includes(each)) && `its ${what}, ${theirs.find(Boolean) ?? 'which it does not name'}, is not among the policy's \`${key}\``;
  const rules: Partial<Record<keyof Policy, Rule>> = {
    callers: ({ dispatch, result: { shared_by: feeders = [] } }) => {
      const others = feeders.filter((name: string) => !policy.callers!.includes(name));
      if (others.length || feeders.length >= LISTED_NAMES) return `it reused passes of ${listed(others.length ? others : feeders)}, beyond the policy's \`callers\``;
      return oneOf('callers', 'caller', dispatch.caller);
    },
    node_builds: ({ toolchain }) => oneOf('node_builds', 'build of Node', toolchain.node_build, toolchain.digest),
    profiles: ({ profile }) => oneOf('profiles', 'profile', profile.profile_name, profile.digest),
    max_age: ({ dispatch, result }) => {
      if (!result.time) return 'it is from a release whose receipts do not say when it ran';
      const ageMs = now.getTime() - Math.min(Date.parse(dispatch.time), Date.parse(result.time) - result.oldest_pass_age_s * 1000);
      if (Math.abs(ageMs) <= milliseconds(policy.max_age!)) return '';
      return ageMs < 0 ? 'it is dated in the future. Check the clocks' : `its oldest pass is ${Math.round(ageMs / 1000)} s old, which is past the policy's \`max_age\``;
    },
    fresh: ({ dispatch }) => !dispatch.fresh && 'the policy demands a run with --fresh',
    checks: ({ dispatch }) => (!dispatch.checks || dispatch.not_run.length) && 'the policy demands a run with --checks, which leaves no command out',
    base: ({ dispatch, result: { base } }) => {
      if (!base || ![bases].flat().includes(base.commit)) return `the policy demands a run with --base ${policy.base}`;
      if (!BASE_VERDICTS.includes(base.verdict)) return `the run on ${policy.base} did not finish, so its tests are not known`;
      const key = ['removed', 'newly_skipped'].find((each) => base[`${each}_count`]);
      if (key) return `since ${policy.base}, tests were ${key.replace('_', ' ')}: ${listed(base[key])}`;
      // A shard cannot tell a file that was excluded from one that was dealt to another.
      const compared = receipts.reduce((sum, { result }) => sum + (result.base?.files_run ?? 0), 0);
      return !dispatch.whole_suite && compared < base.files && `some test files of ${policy.base} still exist, but did not run`;
    },
  };
  return Object.fromEntries(Object.entries(rules).filter(([key]) => policy[key as keyof Policy]));
}

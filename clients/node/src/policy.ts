// What a gate demands of a receipt. The keys are those of the policy's TOML file.
import { Refusal } from './errors.js';

export interface Policy {
  callers?: string[];
  node_builds?: string[];
  profiles?: string[];
  dependencies?: string[];
  /** Such as "90m" or "2d". */
  max_age?: string;
  fresh?: boolean;
  checks?: boolean;
  /** The commit's id, or a name whose commits are in `Expected.bases`. */
  base?: string;
  allow?: {
    outside_effects?: boolean;
    reuse_by_function?: boolean;
    flaky?: boolean;
    force_exit?: boolean;
    absent_submodules?: boolean;
    env?: string[];
    runner_arguments?: string[];
    scripts?: string[];
    any_dependencies?: boolean;
    any_git?: boolean;
    /** The ids of the keys whose imported passes may be reused. */
    imported_keys?: string[];
  };
}

type Kind = [wanted: string, test: (value: any) => boolean];

const UNIT_MS: Record<string, number> = { ms: 1, s: 1e3, m: 60e3, h: 3600e3, d: 86_400e3 };
const isList = (value: any, shape = /^/) => Array.isArray(value) && value.every((each) => typeof each === 'string' && shape.test(each));
const FLAG: Kind = ['true or false', (value) => typeof value === 'boolean'];
const LIST: Kind = ['a list of strings', isList];
const NAMES: Kind = ['a list of one or more strings', (value) => isList(value) && value.length > 0];
const DIGESTS: Kind = ['a list of one or more digests', (value) => isList(value, /^[0-9a-f]{64}$/i) && value.length > 0];

const ALLOWANCES: Record<keyof NonNullable<Policy['allow']>, Kind> = {
  outside_effects: FLAG,
  reuse_by_function: FLAG,
  flaky: FLAG,
  force_exit: FLAG,
  absent_submodules: FLAG,
  env: LIST,
  runner_arguments: LIST,
  scripts: LIST,
  any_dependencies: FLAG,
  any_git: FLAG,
  imported_keys: ['a list of key ids', (value) => isList(value, /^[0-9a-f]{64}$/i)],
};
const DEMANDS: Record<keyof Policy, Kind> = {
  callers: NAMES,
  node_builds: DIGESTS,
  profiles: NAMES,
  dependencies: DIGESTS,
  max_age: ['a time from 1s, such as "90m"', (value) => milliseconds(value) >= 1000],
  fresh: FLAG,
  checks: FLAG,
  base: ['the name of a commit', (value) => typeof value === 'string' && /^\S+$/.test(value)],
  allow: ['a table', (value) => typeof value === 'object' && value !== null && !Array.isArray(value)],
};

export function milliseconds(age: string): number {
  const [, amount, unit] = /^ *(\d+(?:\.\d+)?) *(ms|[smhd]) *$/.exec(age) ?? [];
  return Number(amount) * UNIT_MS[unit];
}

/** A policy may come from a file, and a key that is misspelt would demand nothing. */
export function checked(policy: Policy): Policy {
  checkTable(policy, DEMANDS, '');
  checkTable(policy.allow ?? {}, ALLOWANCES, 'allow.');
  if (policy.dependencies && policy.allow?.any_dependencies) {
    throw mistake('`allow.any_dependencies` contradicts `dependencies`. Remove one.');
  }
  const lower = (digests?: string[]) => digests?.map((each) => each.toLowerCase());
  const allow = { ...policy.allow, imported_keys: lower(policy.allow?.imported_keys) };
  return { ...policy, allow, dependencies: lower(policy.dependencies), node_builds: lower(policy.node_builds) };
}

function checkTable(table: object, kinds: Record<string, Kind>, prefix: string): void {
  for (const [key, value] of Object.entries(table)) {
    if (!Object.hasOwn(kinds, key)) throw mistake(`unknown key \`${prefix}${key}\`. Choose from: ${Object.keys(kinds).join(', ')}.`);
    if (!kinds[key][1](value)) throw mistake(`\`${prefix}${key}\` must be ${kinds[key][0]}.`);
  }
}

function mistake(problem: string): Refusal {
  return new Refusal('INVALID_REQUEST', `The policy: ${problem}`);
}

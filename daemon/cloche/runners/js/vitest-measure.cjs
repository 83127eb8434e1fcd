// Takes each file's coverage or used functions from vitest, and gives the coverage back for a report.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { fileURLToPath } = require('node:url');
const notes = require('./notes.cjs');
const { given } = require('./options.cjs');
const { around, directoryOf } = require('./packages.cjs');
const report = require('./report.cjs');
const Spool = require('./spool.cjs');

const SETUP = path.join(__dirname, 'vitest-functions.mjs');
const SWITCH = /^--(no-)?coverage(\.enabled)?(=|$)/;

const settings = given.measure;
const spool = new Spool(settings);
const reportsDirectory = path.join(settings.directory, `vitest-${process.pid}`);

// Vitest finishes its settings for coverage only where that is on from the start.
function words(own) {
  if (!settings.coverage && !settings.report) return own;
  const end = own.includes('--') ? own.indexOf('--') : own.length;
  const isSwitch = (word, at) => SWITCH.test(/^(true|false)$/.test(word) ? own[at - 1] : word);
  return [...own.slice(0, end).filter((word, at) => !isSwitch(word, at)), '--coverage.enabled=true', ...own.slice(end)];
}

// Each script's counts are small. Istanbul's places are not, and are the same for every test file.
function recordOf(coverage) {
  if (coverage.result) return { v8: coverage.result.map((script) => ({ ...script, scriptId: '0' })) };
  return { modules: Object.values(coverage).map(({ s, f, b, ...places }) => ({ s, f, b, places: spool.shared(places) })) };
}

function coverageOf({ v8, modules }) {
  if (v8) return { result: v8 };
  return Object.fromEntries(modules.map(({ places, ...counts }) => [places.path, { ...places, ...counts }]));
}

function configure(vitest, changes) {
  for (const { config } of [vitest, ...vitest.projects]) {
    Object.assign(config.coverage, { enabled: true, reportsDirectory }, changes);
  }
}

function followCoverage(vitest, files) {
  configure(vitest, { thresholds: undefined });
  notes.forAll();
  notes.scratch(settings.directory);
  let collected;
  vitest.reporters.push({ onCollected: ([task] = []) => (collected = task?.filepath) });
  function onAfterSuiteRun({ coverage, ...about }) {
    if (!coverage) return;
    // From version 5, a worker writes the coverage to a file. Before 2.1, it names no test file.
    const isFile = typeof coverage === 'string';
    const name = about.testFiles?.[0];
    const project = vitest.projects.find((each) => (each.name ?? each.getName()) === about.projectName) ?? vitest;
    const file = name ? path.resolve(project.config.root, name) : collected;
    spool.coverage(file, { about, isFile, ...recordOf(isFile ? JSON.parse(fs.readFileSync(coverage, 'utf8')) : coverage) });
  }
  // A file that has loaded nothing of the project may have no record of its own.
  const generateCoverage = () => files.forEach((file) => spool.coverage(file, {}));
  around(vitest, 'initCoverageProvider', async (initialize) => {
    const provider = await initialize();
    return provider && Object.assign(provider, { onAfterSuiteRun, generateCoverage, reportCoverage() {}, onTestFailure() {} });
  });
}

// `addSetUp` has each file of a project begin with a module.
function follow(vitest, files, addSetUp) {
  if (settings.coverage) return followCoverage(vitest, files);
  for (const project of vitest.projects) {
    // The workers of the other pools serve several files, and end only after the last.
    if (!['forks', 'threads'].includes(project.config.pool) || !project.provide) continue;
    project.provide('clocheMeasure', { settings, directory: __dirname });
    addSetUp(project, SETUP);
  }
  return undefined;
}

// Before version 3, the provider takes each module's code from those that a run has fetched.
async function fetchModules(vitest, { about, v8 = [] }) {
  const project = vitest.projects.find((each) => each.getName?.() === about.projectName) ?? vitest.projects[0];
  for (const { url } of project.vitenode ? v8 : []) {
    await project.vitenode.fetchModule(fileURLToPath(url), about.transformMode).catch(() => {});
  }
}

async function makeReport(vitest) {
  const { thresholds } = vitest.config.coverage;
  const held = settings.report.has_thresholds && thresholds ? { ...thresholds, autoUpdate: false } : undefined;
  configure(vitest, { thresholds: held, reporter: [['lcovonly', {}]], changed: false });
  await vitest.initCoverageProvider();
  const provider = vitest.coverageProvider;
  await provider.clean(true);
  let count = 0;
  for (const record of spool.records()) {
    if (!record.about) continue;
    await fetchModules(vitest, record);
    const file = path.join(settings.directory, `${count++}.json`);
    if (record.isFile) fs.writeFileSync(file, JSON.stringify(coverageOf(record)));
    await provider.onAfterSuiteRun({ ...record.about, coverage: record.isFile ? file : coverageOf(record) });
  }
  const context = { allTestsRun: true };
  // Version 1 does both in one call.
  await provider.reportCoverage(provider.generateCoverage ? await provider.generateCoverage(context) : context, context);
  spool.lcov(path.join(reportsDirectory, 'lcov.info'), vitest.config.root, Boolean(process.exitCode));
  process.reallyExit(0);
}

// In a command that runs whole, the project's own reports are written as ever.
function watch(vitest) {
  const { coverage, root } = vitest.config;
  const { keepLcov } = require('./v8-coverage.cjs');
  const file = `${reportsDirectory}.info`;
  process.once('exit', () => keepLcov(spool, report.attempt(() => spool.readLcov(file, root))));
  if (!report.attempt(() => directoryOf(`@vitest/coverage-${coverage.provider}`))) return;
  if (!coverage.enabled) configure(vitest, { thresholds: undefined, reporter: [] });
  const lcov = ['lcovonly', { file: path.relative(path.resolve(root, coverage.reportsDirectory), file) }];
  coverage.reporter = [...coverage.reporter, lcov];
}

module.exports = { follow, makeReport, watch, words };

// What only the caller's host knows: its programs, its Git settings and its view of files.
import { execFile } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { promisify } from 'node:util';
import { Unavailable } from './errors.js';

/** `npm run` puts a checkout's programs first on PATH, and those never run outside a sandbox. */
function run(program: string, words: string[], variables: object) {
  const places = (process.env.PATH ?? '').split(path.delimiter);
  const trusted = places.filter((each) => path.isAbsolute(each) && !each.split(path.sep).includes('node_modules'));
  const env = { ...process.env, ...variables, PATH: trusted.join(path.delimiter) || os.devNull };
  return promisify(execFile)(program, words, { env });
}

/** The address of the state directory's daemon, which is started if need be. */
export async function startDaemon(command: string, home: string | undefined): Promise<string> {
  try {
    return (await run(command, ['start'], home ? { CLOCHE_HOME: home } : {})).stdout.trim();
  } catch (cause) {
    const said = (cause as { stderr?: string }).stderr?.trim();
    const advice = `${(cause as Error).message}. Install Cloche, or give its path as \`command\`.`;
    throw new Unavailable(`\`${command} start\` failed: ${said || advice}`, { cause });
  }
}

/** The text of the caller's `core.excludesFile`, or of Git's default. */
export async function globalIgnore(): Promise<string> {
  const usual = path.join(process.env.XDG_CONFIG_HOME || path.join(os.homedir(), '.config'), 'git/ignore');
  const words = ['-C', path.parse(process.cwd()).root, 'config', '--path', '--get', 'core.excludesFile'];
  const file = await run('git', words, { CLOCHE_SIGNING_KEY: undefined }).then(({ stdout }) => stdout.replace(/\n$/, ''), () => usual);
  // As for Git, a file that cannot be read holds no rules.
  return (await fs.promises.readFile(file, 'utf8').catch(() => '')).replace(/^\uFEFF/, '');
}

/** With this, a daemon in another container refuses to test its own files in place of ours. */
export function fileView(): string {
  const link = '/proc/self/ns/mnt';
  const namespace = fs.existsSync(link) ? fs.readlinkSync(link) : 'none';
  const { dev, ino } = fs.statSync('/', { bigint: true });
  return process.platform === 'win32' ? namespace : `${namespace} ${dev} ${ino}`;
}

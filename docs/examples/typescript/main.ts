// Usage: node main.ts ADDRESS CHECKOUT [FILE...]
import { resolve } from 'node:path';
import { Cloche } from './client.ts';

const [address, checkout, ...files] = process.argv.slice(2);
const cloche = new Cloche(address);
try {
  const result = await cloche.test({ workspace: resolve(checkout), files });
  console.log(JSON.stringify(result));
  process.exitCode = result.verdict === 'VERDICT_PASSED' ? 0 : 1;
} finally {
  cloche.close();
}

// In a whole command, the process that runs tests reports them. The processes that those tests
// start stay silent, since their failures may be meant.
'use strict';

const VARIABLE = 'CLOCHE_TESTS_CLAIMED';

module.exports = {
  isTaken: () => VARIABLE in process.env,
  take: () => void (process.env[VARIABLE] = '1'),
};

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/claim.cjs

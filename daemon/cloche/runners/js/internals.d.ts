// Node's undocumented parts that these scripts use, for scripts/lint-js.
declare namespace NodeJS {
  interface Module {
    load(file: string): void;
  }
  interface Process {
    _exiting: boolean;
    moduleLoadList: string[];
    reallyExit(code?: number): never;
  }
}

declare module 'module' {
  namespace Module {
    function _nodeModulePaths(from: string): string[];
    function findPnpApi(path: string): any;
    let _load: (request: string, ...rest: any[]) => any;
  }
}

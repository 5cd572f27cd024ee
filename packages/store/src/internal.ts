/** LMDB helpers for the other Chainmesh packages. They are not public API. `./internal/lock` does not load LMDB. */
export { commitBatch } from './lmdb/commit.js'
export { openEnvironment, openEnvironmentReadOnly, toOpenError } from './lmdb/environment.js'
export type { EnvironmentLayout, LmdbEnvironment } from './lmdb/environment.js'

#!/usr/bin/env node
import { enableCompileCache } from 'node:module'
import { join } from 'node:path'

// The cache has the same owner as the code, and is removed with it. Node's default is the shared temporary directory,
// where another user could inject code into a process that reads keys. A read-only installation runs without a cache.
enableCompileCache(join(import.meta.dirname, '..', 'node_modules', '.cache', 'chainmesh'))

// Imported dynamically, because static imports are compiled before the cache is enabled.
const { run } = await import('@chainmesh/cli')
await run(process.argv.slice(2))

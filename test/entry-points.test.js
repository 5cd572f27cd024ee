import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import test from 'ava'

/** Returns the native modules and the CommonJS files that a new process loads when it imports `entries`. */
async function getLoadedModules(...entries) {
  const script = `
    import { createRequire } from 'node:module'
    const nativeModules = []
    const dlopen = process.dlopen
    process.dlopen = (module, path, ...rest) => { nativeModules.push(path); return dlopen(module, path, ...rest) }
    for (const entry of ${JSON.stringify(entries)}) await import(entry)
    console.log(JSON.stringify({ nativeModules, files: Object.keys(createRequire(process.cwd() + '/').cache) }))
  `
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', script])
  return JSON.parse(stdout)
}

test('the plugin entries load no native module, and the root entry loads some but not zeromq', async t => {
  const plugins = [
    'plugins',
    'pool',
    'core',
    'node-manager',
    'intake',
    'relay',
    'block-sync',
    'broadcast-queue',
    'mempool-sync',
    'snapshot-sync',
    'zmq',
    'zmq-messages'
  ].map(name => `chainmesh/${name}`)
  t.deepEqual((await getLoadedModules(...plugins)).nativeModules, [])
  const { nativeModules } = await getLoadedModules('chainmesh')
  t.notDeepEqual(nativeModules, [])
  t.deepEqual(
    nativeModules.filter(path => path.includes('zeromq')),
    []
  )
})

test('the RPC client does not load the rest of core', async t => {
  t.deepEqual(await getLoadedModules('chainmesh/rpc-client'), { nativeModules: [], files: [] })
})

test('the root entry has every export of the entries that it re-exports', async t => {
  const root = await import('chainmesh')
  for (const name of ['plugins', 'node', 'store']) {
    // `export *` silently omits a name that two entries both export.
    const missingExports = Object.entries(await import(`chainmesh/${name}`)).filter(
      ([key, value]) => root[key] !== value
    )
    t.deepEqual(missingExports, [], name)
  }
})

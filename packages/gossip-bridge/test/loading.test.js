import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import test from 'ava'

test('gossipsub is not loaded until a bridge starts', async t => {
  const hooks =
    'export const resolve = (name, context, next) => { if (name.includes("@libp2p/gossipsub")) throw new Error("loaded"); return next(name, context) }'
  const script = `
    import { register } from 'node:module'
    register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hooks)}`)})
    const { chainmesh, gossipBridge } = await import('chainmesh')
    const { loopbackHost, MemoryChain, MemoryPool } = await import('chainmesh/testkit')
    const startHost = async services => loopbackHost({ ...chainmesh({ chain: new MemoryChain(), mempool: new MemoryPool() }), ...services })
    await (await startHost()).stop()
    console.log(await startHost({ gossipBridge: gossipBridge() }).catch(error => error.message))
  `
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', script])
  t.is(stdout, 'loaded\n')
})

test('a host that fails to start while gossipsub is loading lets its process exit', async t => {
  const script = `
    import { chainmesh, gossipBridge } from 'chainmesh'
    import { loopbackHost, MemoryChain, MemoryPool } from 'chainmesh/testkit'
    const createFailingService = () => ({ start () { throw new Error('injected start failure') }, stop () {} })
    const services = { ...chainmesh({ chain: new MemoryChain(), mempool: new MemoryPool() }), gossipBridge: gossipBridge(), failing: createFailingService }
    console.log(await loopbackHost(services).catch(error => error.message))
  `
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', script], {
    timeout: 30_000
  })
  t.is(stdout, 'injected start failure\n')
})

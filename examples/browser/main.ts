/** Bundles the page, starts a network, and serves the page until it is interrupted. */
import { once } from 'node:events'
import { readFile } from 'node:fs/promises'
import { createServer } from 'node:http'
import { isIPv4 } from 'node:net'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { startNetwork } from './network.js'
import type { AddressInfo } from 'node:net'

const SOURCE_DIRECTORY = join(import.meta.dirname, '../../browser')

function exitWithError(message: string): never {
  console.error(message)
  process.exit(1)
}

const { host, port } = await Promise.try(() => {
  const options = { host: { type: 'string', default: '127.0.0.1' }, port: { type: 'string', default: '8080' } } as const
  return parseArgs({ options }).values
}).catch((error: Error) => exitWithError(`${error.message}. The options are --host ADDRESS and --port PORT.`))
if (!isIPv4(host) || host === '0.0.0.0')
  exitWithError(`--host must be one of this machine's IPv4 addresses, such as 192.168.1.20, not "${host}".`)
if (!/^\d+$/.test(port) || Number(port) > 65_535) exitWithError(`--port must be from 0 to 65535, not "${port}".`)

const server = createServer()
await once(server.listen(Number(port), host), 'listening').catch((error: Error) =>
  exitWithError(`Cannot serve the page: ${error.message}. Give another --port or --host.`)
)
const { build } = await import('esbuild').catch(() => exitWithError('To bundle the page, run: npm install esbuild'))
const [bundle, config] = await Promise.all([
  build({
    entryPoints: [join(import.meta.dirname, 'page.js')],
    bundle: true,
    format: 'esm',
    minify: true,
    write: false
  }),
  startNetwork(host)
])

const files = new Map([
  ['/', { type: 'text/html', body: await readFile(join(SOURCE_DIRECTORY, 'index.html'), 'utf8') }],
  ['/style.css', { type: 'text/css', body: await readFile(join(SOURCE_DIRECTORY, 'style.css'), 'utf8') }],
  ['/page.js', { type: 'text/javascript', body: bundle.outputFiles[0]!.text }],
  ['/network.json', { type: 'application/json', body: JSON.stringify(config) }]
])
server.on('request', (request, response) => {
  const file = files.get(request.url!.split('?')[0]!)
  const headers = { 'content-type': `${file?.type ?? 'text/plain'}; charset=utf-8`, 'cache-control': 'no-store' }
  response.writeHead(file === undefined ? 404 : 200, headers).end(file?.body ?? 'Not found')
})
console.log(`Open http://${host}:${(server.address() as AddressInfo).port}/ in a browser. Ctrl-C stops the network.`)

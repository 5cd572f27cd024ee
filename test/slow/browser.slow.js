import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdir, mkdtemp, rm, symlink, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import test from 'ava'
import { createNode } from 'chainmesh'
import { MemoryChain, MemoryPool, until } from 'chainmesh/testkit'
import { build as buildWithEsbuild } from 'esbuild'
import { build as buildWithVite, createServer as createViteServer } from 'vite'
import { readTokens } from '../../scripts/manual.js'
import {
  openProgram,
  PAGE_PATH,
  publishFromPage,
  startNetwork,
  waitForPageHeight,
  WEB_SOCKET
} from '../browser/fixtures.js'
import { findLowContrastTexts, testPage } from '../support/browser.js'

const CHECKOUT = join(import.meta.dirname, '../..')
const PHONE = { viewport: { width: 360, height: 740 }, isMobile: true }

/** Resolves with the process and its first line of output. */
async function startProgram(t, args, cwd) {
  const child = spawn(process.execPath, args, { cwd, stdio: ['ignore', 'pipe', 'inherit'] })
  t.teardown(() => void child.kill())
  return { child, firstLine: (await once(createInterface(child.stdout), 'line'))[0] }
}

test('every entry point for browsers bundles whole, with no warning and no global of Node', async t => {
  const entries = [
    'plugins',
    'pool',
    'rpc-client',
    'ledger-client',
    'testkit',
    'core',
    'node-manager',
    'broadcast-queue'
  ]
  const contents = entries.map((name, index) => `export * as entry${index} from 'chainmesh/${name}'`).join('\n')
  const options = {
    stdin: { contents, resolveDir: CHECKOUT },
    bundle: true,
    format: 'esm',
    write: false,
    metafile: true
  }
  const { warnings, metafile } = await buildWithEsbuild(options)
  t.deepEqual(warnings, [])
  const ownFiles = Object.keys(metafile.inputs).filter(path => path.startsWith('packages/'))
  const { outputFiles } = await buildWithEsbuild({
    entryPoints: ownFiles,
    minify: true,
    write: false,
    outdir: 'unused'
  })
  const nodeGlobal = /(?<![\w.#$])(Buffer|process)\.\w|\bsetImmediate\(|\.unref\(/
  t.true(outputFiles.length > 200)
  t.deepEqual(
    outputFiles.filter(({ text }) => nodeGlobal.test(text)).map(({ path }) => path),
    []
  )
})

testPage("Vite's bundle needs no configuration, and its page relays between two nodes", async (t, page) => {
  const warnings = []
  const build = {
    write: false,
    rollupOptions: {
      input: PAGE_PATH,
      output: { codeSplitting: false },
      onwarn: ({ message }) => warnings.push(message)
    }
  }
  const { output } = await buildWithVite({ configFile: false, logLevel: 'error', build })
  t.deepEqual(warnings, [])
  const network = await startNetwork(t, 100)
  // It admits only the page.
  const mempool = new MemoryPool()
  const farNode = await createNode({ chain: new MemoryChain(), mempool, listen: [WEB_SOCKET] })
  farNode.services.nodeManager.ban(network.node.peerId, 'only the page may connect')
  t.teardown(farNode.stop)
  await openProgram(t, page, output[0].code)
  await page.evaluate(async bootstrap => startPeer(bootstrap), [...network.bootstrap, ...farNode.addresses])
  await until(farNode.chain, 'head', () => farNode.chain.status().height === 100)
  await farNode.services.txRelay.publish([Buffer.from('through the page')])
  await network.waitForTx('through the page')
  await network.proposeBlock()
  await until(farNode.chain, 'head', () => farNode.chain.status().height === 101)
  t.is(farNode.services.nodeManager.list().length, 1)
})

testPage(
  'a page that slept until the node dropped it catches up, and keeps its addresses for a reload',
  async (t, page) => {
    const network = await startNetwork(t, 100)
    await openProgram(t, page)
    const pageId = await page.evaluate(async bootstrap => startPeer(bootstrap), network.bootstrap)
    await waitForPageHeight(page, 100)
    const { nodeManager } = network.node.services
    // The debugger stops all of the page's tasks, as a frozen tab or a sleeping machine does.
    const session = await page.context().newCDPSession(page)
    await session.send('Debugger.enable')
    await session.send('Debugger.pause')
    for (let count = 0; count < 50; count++) await network.proposeBlock([Buffer.from(`tx ${count}`)])
    await until(nodeManager, 'leave', () => nodeManager.list().length === 0)
    await network.proposeBlock([])
    await session.send('Debugger.disable')

    await waitForPageHeight(page, 151)
    await publishFromPage(page, 'awake')
    await network.waitForTx('awake')
    t.false(nodeManager.isBanned(pageId))
    t.like(await page.evaluate(() => services.nodeManager.describe()), { bans: [], peers: [{ errors: 0 }] })
    await page.reload()
    await page.evaluate(async () => startPeer([]))
    await waitForPageHeight(page, 151)
  }
)

testPage('the browser guide works as written', async (t, page) => {
  const directory = await mkdtemp(join(tmpdir(), 'chainmesh-guide-'))
  t.teardown(async () => rm(directory, { recursive: true }))
  const root = join(directory, 'project')
  await mkdir(join(root, 'node_modules'), { recursive: true })
  await symlink(join(CHECKOUT, 'node_modules'), join(directory, 'node_modules'))
  await symlink(CHECKOUT, join(root, 'node_modules/chainmesh'))
  await writeFile(join(root, 'package.json'), '{ "type": "module" }')
  for (const { text } of readTokens(join(CHECKOUT, 'docs/guides/browser.md'), 'code')) {
    const fileName = /^(?:\/\/|<!--) (\w+\.(?:js|html))\b/.exec(text)?.[1]
    if (fileName !== undefined) await writeFile(join(root, fileName), text.replaceAll('/tcp/4002/', '/tcp/24002/'))
  }
  await startProgram(t, ['server.js'], root)
  const server = await createViteServer({
    root,
    logLevel: 'error',
    server: { host: '127.0.0.1', fs: { strict: false } }
  })
  t.teardown(async () => server.close())
  await page.goto((await server.listen()).resolvedUrls.local[0])
  await page.getByText(/"hello" is in block \d+/).waitFor()
  t.pass()
})

testPage(
  'the example shows peers and blocks on a phone, confirms a note, and says what to do when it stops',
  async (t, page, waitForText) => {
    const { child, firstLine } = await startProgram(t, [join(CHECKOUT, 'examples/dist/browser/main.js'), '--port', '0'])
    page.on('pageerror', error => t.fail(error.stack))
    await page.goto(/http:\S+/.exec(firstLine)[0])
    await waitForText('#state', 'In sync')
    await waitForText('#peer-count', '3')
    await page.fill('#text', 'é'.repeat(150))
    await page.click('#post')
    await waitForText('#note-problem', 'Shorten the note by 20 bytes')
    const markup = `<img src=x onerror=alert(1)>${'w'.repeat(100)}`
    await page.fill('#text', markup)
    await page.click('#post')
    await page
      .locator('#notes li', { hasText: markup })
      .getByText(/In block 1,\d{3}/)
      .waitFor()
    t.is(await page.locator('#blocks li').count(), 6)
    t.is(await page.evaluate(() => document.documentElement.scrollWidth), PHONE.viewport.width)
    child.kill()
    await waitForText('#problem', 'run it again and reload')
    for (const colorScheme of ['light', 'dark']) {
      await page.emulateMedia({ colorScheme })
      t.deepEqual(await findLowContrastTexts(page), [])
    }
  },
  PHONE
)

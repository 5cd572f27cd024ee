// With CHAINMESH_TEST_SCREENSHOTS set to a directory, every state is saved there at each width and colour scheme.
import { join } from 'node:path'
import { toHex } from '@chainmesh/core'
import { openLedger } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { makeBranch, MemoryChain, MemoryPool, startProxy } from '@chainmesh/testkit'
import { createLedgerNetwork } from '../../packages/cli/test/ledger-network.js'
import { findLowContrastTexts, testPage } from '../support/browser.js'
import { Sandbox, setDiskFull } from '../support/command.js'
import { createSkewedClock } from '../support/skewed-clock.js'

const screenshotDirectory = process.env.CHAINMESH_TEST_SCREENSHOTS

const VIEWPORTS = { desktop: { width: 1280, height: 800 }, phone: { width: 360, height: 740 } }

/** Waits for a banner that matches `pattern`, and checks it at each width and colour scheme. */
async function assertBanner(t, page, screenshotName, pattern) {
  const banner = page.locator('#sync', { hasText: pattern })
  await banner.waitFor()
  for (const [device, viewport] of Object.entries(VIEWPORTS)) {
    for (const colorScheme of ['light', 'dark']) {
      const name = `${screenshotName}-${device}-${colorScheme}`
      await page.setViewportSize(viewport)
      await page.emulateMedia({ colorScheme })
      const { y, height } = await banner.boundingBox()
      t.true(y + height < viewport.height, `${name}: the whole banner is visible without scrolling`)
      t.regex(await banner.textContent(), /For \d+ \w+, since \d+ \w+ 2\d{3}/, name)
      t.is(await page.evaluate(() => document.documentElement.scrollWidth), viewport.width, name)
      t.deepEqual(await findLowContrastTexts(page), [], name)
      if (screenshotDirectory) await page.screenshot({ path: join(screenshotDirectory, `${name}.png`), fullPage: true })
    }
  }
}

async function startLedgerNode(t, network, name, { clock, ...init } = {}) {
  const ledger = await openLedger({
    path: join(network.cluster.path, name),
    genesis: network.genesis,
    workers: 1,
    clock
  })
  const node = await createNode({ ...ledger, nodeManager: { clock }, ...init })
  t.teardown(async () => node.stop().finally(ledger.close))
  return node
}

async function startLinkProxy(t, shape) {
  const proxy = await startProxy(shape)
  t.teardown(async () => proxy.close())
  return proxy
}

testPage('one open page follows a node through all six states', async (t, page) => {
  const network = await createLedgerNetwork(t, { blockIntervalMs: 500 })
  const proxy = await startLinkProxy(t, { bytesPerSecond: 20_000 })
  const source = await startLedgerNode(t, network, 'source', { announce: [proxy.address] })
  const blocks = network.createBlocks(source.chain.get(network.hash), 3000, 1)
  await source.chain.import(blocks)

  // The allowlist leaves the source as the node's only peer, and its proxy has no target yet.
  const node = new Sandbox(t).start([
    'node',
    '--rpc-port',
    '0',
    '--network',
    toHex(network.hash),
    '--bootstrap',
    source.addresses[0],
    '--allow-peer',
    source.peerId
  ])
  const [, statusPage] = await node.waitForOutput('stderr', /"statusPage":"(.*?)"/)
  const pageFailures = []
  page
    .on('requestfailed', request => pageFailures.push(request.url()))
    .on('pageerror', error => pageFailures.push(error))
  const assertState = async (state, pattern, readyStatus) => {
    await assertBanner(t, page, state, pattern)
    const response = await fetch(`${statusPage}ready`)
    t.is(response.status, readyStatus, state)
    if (!response.ok) t.like(await response.json(), { state })
    t.regex(
      await (await fetch(`${statusPage}metrics`)).text(),
      new RegExp(`^chainmesh_state{state="${state}"} 1$`, 'm')
    )
    await node.waitForOutput('stderr', new RegExp(`"state":"${state}"`))
  }
  await page.goto(statusPage)
  await page.locator('#warnings', { hasText: `Cannot reach ${proxy.address}` }).waitFor()
  await assertState('starting', /^Starting.*has the genesis: no peer/, 503)

  proxy.retarget(source.listening[0])
  await assertState('syncing', /^Syncing: [1-9][\d,]* of 3,000.*blocks\/s/, 503)

  proxy.reshape({})
  const authority = await network.start('authority', {
    key: network.authorities[0],
    blocks,
    bootstrap: source.listening
  })
  await page.locator('#figures', { hasText: /Head3,0[1-9]/ }).waitFor()
  await assertState('in-sync', /^In sync/, 200)

  setDiskFull(node, true)
  await assertState('behind', /^Behind by \d+ blocks.*not catching up: /, 503)
  setDiskFull(node, false)
  await page.locator('#state', { hasText: 'In sync' }).waitFor()

  await authority.stop()
  await assertState('stalled', /^Chain stalled at height 3,\d+.*no block for \d+ s/, 503)

  await source.stop()
  await assertState('no-peers', /^No peers/, 503)
  t.deepEqual(pageFailures, [])
})

testPage('the page names a slow clock as the reason why a node is behind', async (t, page, waitForText) => {
  const network = await createLedgerNetwork(t, { blockIntervalMs: 250 })
  const authority = await network.start('authority', { key: network.authorities[0] })
  const clock = Object.assign(createSkewedClock(), { wallOffsetMs: -600_000 })
  const node = await startLedgerNode(t, network, 'slow', { clock, rpc: {}, bootstrap: [authority.address] })
  await page.goto(node.rpcUrl)
  await assertBanner(t, page, 'slow-clock', /^Behind by \d+ blocks.*Clock10 min behind/)
  await waitForText('#warnings', 'clock is 10 min behind')

  clock.wallOffsetMs = 0
  await waitForText('#state', 'In sync')
  t.is(await page.locator('#warnings').textContent(), '')
})

testPage("on a slow link, a peer's speed is absent until it has been measured", async (t, page) => {
  const bytesPerSecond = 2500
  const proxy = await startLinkProxy(t, { bytesPerSecond })
  const source = await createNode({ chain: new MemoryChain(), mempool: new MemoryPool(), announce: [proxy.address] })
  t.teardown(source.stop)
  proxy.retarget(source.listening[0])
  await source.chain.import(makeBranch(source.chain.network, 30, { blockBytes: 1000 }))
  const node = await createNode({
    chain: new MemoryChain(),
    mempool: new MemoryPool(),
    rpc: {},
    bootstrap: source.addresses
  })
  t.teardown(node.stop)
  await page.goto(node.rpcUrl)

  const speedCell = page.locator('#peers [data-heading=Speed]')
  const displayedSpeeds = new Set()
  do {
    displayedSpeeds.add(await speedCell.textContent())
    await page.waitForResponse('**/status.json')
  } while (node.chain.status().height < 30)
  displayedSpeeds.add(await speedCell.filter({ hasText: '/s' }).textContent())
  t.log([...displayedSpeeds])
  for (const speed of displayedSpeeds) t.regex(speed, /^(–|\d+ B\/s|[1-4]\.\d kB\/s)$/)
})

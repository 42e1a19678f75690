<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc.dtd">
<topology>
  <object type="Machine" os_index="0" cpuset="0x0000ffff" complete_cpuset="0x0000ffff" online_cpuset="0x0000ffff" allowed_cpuset="0x00007f7f" nodeset="0x0000000f" complete_nodeset="0x0000000f" allowed_nodeset="0x0000000f">
    <info name="Backend" value="Synthetic"/>
    <info name="SyntheticDescription" value="pack:2 l3:2 [numa(memory=64GiB)] core:2 pu:2(indexes=2*8:1*2)"/>
    <info name="hwlocVersion" value="2.9.0"/>
    <info name="ProcessName" value="lstopo-no-graphics"/>
    <distances nbobjs="4" relative_depth="3" latency_base="1.000000">
      <latency value="10.000000"/>
      <latency value="12.000000"/>
      <latency value="32.000000"/>
      <latency value="32.000000"/>
      <latency value="12.000000"/>
      <latency value="10.000000"/>
      <latency value="32.000000"/>
      <latency value="32.000000"/>
      <latency value="32.000000"/>
      <latency value="32.000000"/>
      <latency value="10.000000"/>
      <latency value="12.000000"/>
      <latency value="32.000000"/>
      <latency value="32.000000"/>
      <latency value="12.000000"/>
      <latency value="10.000000"/>
    </distances>
    <object type="Socket" os_index="0" cpuset="0x00000f0f" complete_cpuset="0x00000f0f" online_cpuset="0x00000f0f" allowed_cpuset="0x00000f0f" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_nodeset="0x00000003">
      <object type="NUMANode" os_index="0" cpuset="0x00000303" complete_cpuset="0x00000303" online_cpuset="0x00000303" allowed_cpuset="0x00000303" nodeset="0x00000001" complete_nodeset="0x00000001" allowed_nodeset="0x00000001" local_memory="68719476736">
        <page_type size="4096" count="16777216"/>
        <object type="Cache" cpuset="0x00000303" complete_cpuset="0x00000303" online_cpuset="0x00000303" allowed_cpuset="0x00000303" nodeset="0x00000001" complete_nodeset="0x00000001" allowed_nodeset="0x00000001" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
          <object type="Core" os_index="0" cpuset="0x00000101" complete_cpuset="0x00000101" online_cpuset="0x00000101" allowed_cpuset="0x00000101" nodeset="0x00000001" complete_nodeset="0x00000001" allowed_nodeset="0x00000001">
            <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" online_cpuset="0x00000001" allowed_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" allowed_nodeset="0x00000001"/>
            <object type="PU" os_index="8" cpuset="0x00000100" complete_cpuset="0x00000100" online_cpuset="0x00000100" allowed_cpuset="0x00000100" nodeset="0x00000001" complete_nodeset="0x00000001" allowed_nodeset="0x00000001"/>
          </object>
          <object type="Core" os_index="1" cpuset="0x00000202" complete_cpuset="0x00000202" online_cpuset="0x00000202" allowed_cpuset="0x00000202" nodeset="0x00000001" complete_nodeset="0x00000001" allowed_nodeset="0x00000001">
            <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" online_cpuset="0x00000002" allowed_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" allowed_nodeset="0x00000001"/>
            <object type="PU" os_index="9" cpuset="0x00000200" complete_cpuset="0x00000200" online_cpuset="0x00000200" allowed_cpuset="0x00000200" nodeset="0x00000001" complete_nodeset="0x00000001" allowed_nodeset="0x00000001"/>
          </object>
          <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[60-64]">
            <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[61-64]" pci_busid="0000:60:01.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
              <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[62-64]" pci_busid="0000:61:00.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[63-63]" pci_busid="0000:62:00.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                  <object type="PCIDev" pci_busid="0000:63:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="0.000000">
                    <object type="OSDev" name="cuda2" osdev_type="5"/>
                    <object type="OSDev" name="nvml1" osdev_type="1">
                      <info name="NVIDIAUUID" value="GPU-00000001"/>
                    </object>
                  </object>
                </object>
                <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[64-64]" pci_busid="0000:62:01.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                  <object type="PCIDev" pci_busid="0000:64:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="0.000000">
                    <object type="OSDev" name="mlx5_1" osdev_type="3">
                      <info name="Port1State" value="4"/>
                    </object>
                  </object>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="NUMANode" os_index="1" cpuset="0x00000c0c" complete_cpuset="0x00000c0c" online_cpuset="0x00000c0c" allowed_cpuset="0x00000c0c" nodeset="0x00000002" complete_nodeset="0x00000002" allowed_nodeset="0x00000002" local_memory="68719476736">
        <page_type size="4096" count="16777216"/>
        <object type="Cache" cpuset="0x00000c0c" complete_cpuset="0x00000c0c" online_cpuset="0x00000c0c" allowed_cpuset="0x00000c0c" nodeset="0x00000002" complete_nodeset="0x00000002" allowed_nodeset="0x00000002" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
          <object type="Core" os_index="2" cpuset="0x00000404" complete_cpuset="0x00000404" online_cpuset="0x00000404" allowed_cpuset="0x00000404" nodeset="0x00000002" complete_nodeset="0x00000002" allowed_nodeset="0x00000002">
            <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" online_cpuset="0x00000004" allowed_cpuset="0x00000004" nodeset="0x00000002" complete_nodeset="0x00000002" allowed_nodeset="0x00000002"/>
            <object type="PU" os_index="10" cpuset="0x00000400" complete_cpuset="0x00000400" online_cpuset="0x00000400" allowed_cpuset="0x00000400" nodeset="0x00000002" complete_nodeset="0x00000002" allowed_nodeset="0x00000002"/>
          </object>
          <object type="Core" os_index="3" cpuset="0x00000808" complete_cpuset="0x00000808" online_cpuset="0x00000808" allowed_cpuset="0x00000808" nodeset="0x00000002" complete_nodeset="0x00000002" allowed_nodeset="0x00000002">
            <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" online_cpuset="0x00000008" allowed_cpuset="0x00000008" nodeset="0x00000002" complete_nodeset="0x00000002" allowed_nodeset="0x00000002"/>
            <object type="PU" os_index="11" cpuset="0x00000800" complete_cpuset="0x00000800" online_cpuset="0x00000800" allowed_cpuset="0x00000800" nodeset="0x00000002" complete_nodeset="0x00000002" allowed_nodeset="0x00000002"/>
          </object>
          <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[20-24]">
            <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[21-24]" pci_busid="0000:20:01.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
              <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[22-24]" pci_busid="0000:21:00.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[23-23]" pci_busid="0000:22:00.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                  <object type="PCIDev" pci_busid="0000:23:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="0.000000">
                    <object type="OSDev" name="cuda3" osdev_type="5"/>
                    <object type="OSDev" name="nvml0" osdev_type="1">
                      <info name="NVIDIAUUID" value="GPU-00000000"/>
                    </object>
                  </object>
                </object>
                <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[24-24]" pci_busid="0000:22:01.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                  <object type="PCIDev" pci_busid="0000:24:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="0.000000">
                    <object type="OSDev" name="mlx5_0" osdev_type="3">
                      <info name="Port1State" value="4"/>
                    </object>
                  </object>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Socket" os_index="1" cpuset="0x0000f0f0" complete_cpuset="0x0000f0f0" online_cpuset="0x0000f0f0" allowed_cpuset="0x00007070" nodeset="0x0000000c" complete_nodeset="0x0000000c" allowed_nodeset="0x0000000c">
      <object type="NUMANode" os_index="2" cpuset="0x00003030" complete_cpuset="0x00003030" online_cpuset="0x00003030" allowed_cpuset="0x00003030" nodeset="0x00000004" complete_nodeset="0x00000004" allowed_nodeset="0x00000004" local_memory="68719476736">
        <page_type size="4096" count="16777216"/>
        <object type="Cache" cpuset="0x00003030" complete_cpuset="0x00003030" online_cpuset="0x00003030" allowed_cpuset="0x00003030" nodeset="0x00000004" complete_nodeset="0x00000004" allowed_nodeset="0x00000004" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
          <object type="Core" os_index="4" cpuset="0x00001010" complete_cpuset="0x00001010" online_cpuset="0x00001010" allowed_cpuset="0x00001010" nodeset="0x00000004" complete_nodeset="0x00000004" allowed_nodeset="0x00000004">
            <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" online_cpuset="0x00000010" allowed_cpuset="0x00000010" nodeset="0x00000004" complete_nodeset="0x00000004" allowed_nodeset="0x00000004"/>
            <object type="PU" os_index="12" cpuset="0x00001000" complete_cpuset="0x00001000" online_cpuset="0x00001000" allowed_cpuset="0x00001000" nodeset="0x00000004" complete_nodeset="0x00000004" allowed_nodeset="0x00000004"/>
          </object>
          <object type="Core" os_index="5" cpuset="0x00002020" complete_cpuset="0x00002020" online_cpuset="0x00002020" allowed_cpuset="0x00002020" nodeset="0x00000004" complete_nodeset="0x00000004" allowed_nodeset="0x00000004">
            <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" online_cpuset="0x00000020" allowed_cpuset="0x00000020" nodeset="0x00000004" complete_nodeset="0x00000004" allowed_nodeset="0x00000004"/>
            <object type="PU" os_index="13" cpuset="0x00002000" complete_cpuset="0x00002000" online_cpuset="0x00002000" allowed_cpuset="0x00002000" nodeset="0x00000004" complete_nodeset="0x00000004" allowed_nodeset="0x00000004"/>
          </object>
          <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[e0-e4]">
            <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[e1-e4]" pci_busid="0000:e0:01.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
              <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[e2-e4]" pci_busid="0000:e1:00.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[e3-e3]" pci_busid="0000:e2:00.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                  <object type="PCIDev" pci_busid="0000:e3:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="0.000000">
                    <object type="OSDev" name="cuda0" osdev_type="5"/>
                    <object type="OSDev" name="nvml3" osdev_type="1">
                      <info name="NVIDIAUUID" value="GPU-00000003"/>
                    </object>
                  </object>
                </object>
                <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[e4-e4]" pci_busid="0000:e2:01.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                  <object type="PCIDev" pci_busid="0000:e4:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="0.000000">
                    <object type="OSDev" name="mlx5_3" osdev_type="3">
                      <info name="Port1State" value="1"/>
                    </object>
                  </object>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="NUMANode" os_index="3" cpuset="0x0000c0c0" complete_cpuset="0x0000c0c0" online_cpuset="0x0000c0c0" allowed_cpuset="0x00004040" nodeset="0x00000008" complete_nodeset="0x00000008" allowed_nodeset="0x00000008" local_memory="68719476736">
        <page_type size="4096" count="16777216"/>
        <object type="Cache" cpuset="0x0000c0c0" complete_cpuset="0x0000c0c0" online_cpuset="0x0000c0c0" allowed_cpuset="0x00004040" nodeset="0x00000008" complete_nodeset="0x00000008" allowed_nodeset="0x00000008" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
          <object type="Core" os_index="6" cpuset="0x00004040" complete_cpuset="0x00004040" online_cpuset="0x00004040" allowed_cpuset="0x00004040" nodeset="0x00000008" complete_nodeset="0x00000008" allowed_nodeset="0x00000008">
            <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" online_cpuset="0x00000040" allowed_cpuset="0x00000040" nodeset="0x00000008" complete_nodeset="0x00000008" allowed_nodeset="0x00000008"/>
            <object type="PU" os_index="14" cpuset="0x00004000" complete_cpuset="0x00004000" online_cpuset="0x00004000" allowed_cpuset="0x00004000" nodeset="0x00000008" complete_nodeset="0x00000008" allowed_nodeset="0x00000008"/>
          </object>
          <object type="Core" os_index="7" cpuset="0x00008080" complete_cpuset="0x00008080" online_cpuset="0x00008080" allowed_cpuset="0x0" nodeset="0x00000008" complete_nodeset="0x00000008" allowed_nodeset="0x00000008">
            <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" online_cpuset="0x00000080" allowed_cpuset="0x0" nodeset="0x00000008" complete_nodeset="0x00000008" allowed_nodeset="0x00000008"/>
            <object type="PU" os_index="15" cpuset="0x00008000" complete_cpuset="0x00008000" online_cpuset="0x00008000" allowed_cpuset="0x0" nodeset="0x00000008" complete_nodeset="0x00000008" allowed_nodeset="0x00000008"/>
          </object>
          <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[a0-a4]">
            <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[a1-a4]" pci_busid="0000:a0:01.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
              <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[a2-a4]" pci_busid="0000:a1:00.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[a3-a3]" pci_busid="0000:a2:00.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                  <object type="PCIDev" pci_busid="0000:a3:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="0.000000">
                    <object type="OSDev" name="cuda1" osdev_type="5"/>
                    <object type="OSDev" name="nvml2" osdev_type="1">
                      <info name="NVIDIAUUID" value="GPU-00000002"/>
                    </object>
                  </object>
                </object>
                <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[a4-a4]" pci_busid="0000:a2:01.0" pci_type="0604 [1000:c030] [0000:0000] 00" pci_link_speed="0.000000">
                  <object type="PCIDev" pci_busid="0000:a4:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="0.000000">
                    <object type="OSDev" name="mlx5_2" osdev_type="3">
                      <info name="Port1State" value="4"/>
                    </object>
                  </object>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
